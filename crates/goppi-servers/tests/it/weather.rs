//! The weather server, against the loopback stand-in for Open-Meteo.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use goppi_servers::Builtin;
use goppi_testkit::open_meteo::OpenMeteo;
use serde_json::{Value, json};
use unicode_normalization::UnicodeNormalization;

use crate::support::{Client, assert_says, settings};

const KEY: &str = "paid/key+1";

async fn open(stand_in: &OpenMeteo, vars: &[(&str, &str)]) -> Client {
    let mut settings = settings("unused".as_ref(), vars);
    settings.vars = stand_in.env().into_iter().chain(settings.vars).collect();
    Client::open(Builtin::Weather, &settings).await
}

async fn start() -> (OpenMeteo, Client) {
    let stand_in = OpenMeteo::start().unwrap();
    let weather = open(&stand_in, &[]).await;
    (stand_in, weather)
}

async fn now(weather: &Client, location: &str) -> Result<Value, String> {
    weather.call("get_weather_info", json!({ "location": location })).await
}

#[tokio::test]
async fn a_report_has_the_place_the_weather_and_the_credit() {
    let (_stand_in, weather) = start().await;
    let expected = json!({
        "location": "Seoul", "country": "South Korea", "temperature_c": 21.5, "humidity": 48,
        "condition": "맑음 (clear sky)", "weather_code": 0, "local_time": "2026-08-10T12:00", "timezone": "Asia/Seoul",
        "region": "Seoul", "source": "Open-Meteo.com (https://open-meteo.com/), places from GeoNames, CC BY 4.0",
    });
    assert_eq!(now(&weather, "Seoul").await.unwrap(), expected);
    let note = "Chose Paris, Île-de-France, France. Other places of this name: Paris, Texas, United States.";
    assert_eq!(now(&weather, "Paris").await.unwrap()["note"], note);
}

/// Each place in the stand-in has a temperature of its own.
#[tokio::test]
async fn names_resolve_to_the_right_place() {
    let (_stand_in, weather) = start().await;
    let decomposed: String = "서울".nfd().collect();
    let places: [(f64, &[&str]); 21] = [
        (32.4, &["Rome, Lazio, Italy"]),
        (16.4, &["Roma, Queensland, Australia"]),
        (
            21.5,
            &["서울", "서울특별시", "서울시", &decomposed, " SEOUL ", "Seoul, Korea", "서울, 한국", "대한민국 서울"],
        ),
        (23.8, &["부산", "부산광역시", "부산시", "Busan"]),
        (19.1, &["부산, 경상북도"]),
        (28.4, &["도쿄", "도쿄도", "Tokyo", "東京"]),
        (17.2, &["뉴욕", "뉴욕시", "New York", "new york city", "New York, NY, USA"]),
        (11.6, &["런던", "London", "London, UK"]),
        (8.9, &["London, Canada", "London, ON"]),
        (14.3, &["파리", "Paris, France", "파리, France", "파리, 프랑스", "Paris,"]),
        (33.1, &["Paris, Texas", "Paris, TX", "Paris, USA"]),
        (31.2, &["대구", "대구시"]),
        (24.9, &["광주", "광주광역시", "Gwangju"]),
        (20.7, &["광주시", "경기도 광주", "경기 광주시", "Gwangju-si"]),
        (22.6, &["제주", "제주도", "Jeju"]),
        (24.1, &["서귀포", "서귀포시", "제주도 서귀포"]),
        (26.3, &["北京", "베이징"]),
        (-6.5, &["Москва"]),
        (25.7, &["Sao Paulo", "São Paulo"]),
        (12.8, &["Amsterdam, Netherlands"]),
        (30.5, &["올랜도"]),
    ];
    for (temperature, names) in places {
        for name in names {
            let report = now(&weather, name).await.unwrap();
            assert_eq!(report["temperature_c"], temperature, "{name}: {report}");
        }
    }
}

#[tokio::test]
async fn an_unknown_place_is_an_error_and_never_a_guess() {
    let (stand_in, weather) = start().await;
    let names = [
        "Atlantis",
        "Pari",
        "Lond",
        "서울특",
        "올랜",
        "여의도",
        "Paris, Japan",
        "Paris, TX, France",
        "S",
        ",",
        "Seoul&count=1",
    ];
    for name in names {
        assert_says(now(&weather, name).await.unwrap_err(), "No place called");
    }
    assert_says(now(&weather, "Londonder").await.unwrap_err(), "Similar places: Londonderry");
    assert_says(now(&weather, "Roma").await.unwrap_err(), "one of these: Rome, Lazio, Italy; Roma, Queensland");
    assert_says(now(&weather, " ").await.unwrap_err(), "location is empty");
    assert_says(now(&weather, &"x".repeat(201)).await.unwrap_err(), "too long");
    assert!(stand_in.requests().iter().all(|request| request.path == "/v1/search" && request.status == 200));
}

#[tokio::test]
async fn exactly_28_codes_have_names_of_their_own() {
    let (stand_in, weather) = start().await;
    let mut conditions = BTreeSet::new();
    for code in 0..100 {
        stand_in.set_weather_code(code);
        conditions.insert(now(&weather, "Seoul").await.unwrap()["condition"].as_str().unwrap().to_owned());
    }
    assert!(conditions.remove("알 수 없음 (unknown)"));
    assert_eq!(conditions.len(), 28);
}

#[tokio::test]
async fn a_forecast_has_the_days_asked_for() {
    let (_stand_in, weather) = start().await;
    let forecast = |arguments| weather.call("get_forecast", arguments);
    let days = forecast(json!({ "location": "런던" })).await.unwrap()["days"].take();
    let today = json!({
        "date": "2026-08-10", "min_c": 7.0, "max_c": 15.0, "precipitation_chance": 44,
        "condition": "약한 비 (light rain)", "weather_code": 61,
    });
    assert_eq!((days.as_array().unwrap().len(), &days[0]), (3, &today));
    let last = forecast(json!({ "location": "London", "days": 16 })).await.unwrap()["days"][15].take();
    assert_eq!((&last["date"], &last["precipitation_chance"]), (&json!("2026-08-25"), &Value::Null));
    assert_says(forecast(json!({ "location": "London", "days": 17 })).await.unwrap_err(), "from 1 to 16");
}

#[tokio::test]
async fn parallel_calls_share_look_ups_and_are_never_throttled() {
    let (stand_in, weather) = start().await;
    let cities = ["Seoul", "Busan", "Tokyo", "New York", "London", "Paris", "Daegu", "Beijing"];
    for report in join_all(cities.iter().cycle().take(64).map(|city| now(&weather, city))).await {
        report.unwrap();
    }
    let requests = stand_in.requests();
    assert!(requests.iter().all(|request| request.status == 200));
    assert_eq!(requests.iter().filter(|request| request.path == "/v1/search").count(), cities.len());
}

#[tokio::test]
async fn passing_faults_are_retried_and_lasting_ones_reported() {
    let (stand_in, weather) = start().await;
    stand_in.refuse_next(429, "Minutely API request limit exceeded. Please try again in one minute.");
    stand_in.refuse_next(503, "The service is overloaded");
    now(&weather, "Seoul").await.unwrap();

    stand_in.refuse_next(429, "Daily API request limit exceeded. Please try again tomorrow.");
    assert_says(now(&weather, "Tokyo").await.unwrap_err(), "try again tomorrow");
    (0..3).for_each(|_| stand_in.refuse_next(503, "The service is overloaded"));
    assert_says(now(&weather, "Tokyo").await.unwrap_err(), "503");
    stand_in.refuse_next(200, "not a forecast");
    assert_says(now(&weather, "Seoul").await.unwrap_err(), "unexpected reply");
    assert_eq!(now(&weather, "Tokyo").await.unwrap()["location"], "Tokyo", "a failed look-up is not remembered");
}

#[tokio::test]
async fn the_key_is_sent_but_never_shown() {
    let stand_in = OpenMeteo::start().unwrap();
    let weather = open(&stand_in, &[("OPEN_METEO_API_KEY", KEY)]).await;
    now(&weather, "Seoul").await.unwrap();
    assert!(stand_in.requests().iter().all(|request| request.params["apikey"] == KEY));
    stand_in.refuse_next(401, &format!("{KEY} (paid%2Fkey%2B1) is invalid."));
    assert_says(now(&weather, "Seoul").await.unwrap_err(), "[key] ([key]) is invalid. Check OPEN_METEO_API_KEY.");

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hangs_up = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move { while listener.accept().await.is_ok() {} });
    let weather = open(&stand_in, &[("OPEN_METEO_API_KEY", KEY), ("OPEN_METEO_BASE_URL", &hangs_up)]).await;
    let error = now(&weather, "Seoul").await.unwrap_err();
    assert!(error.contains("could not be reached") && !error.contains("paid"), "{error}");
}

#[test]
fn a_bad_address_is_refused_by_its_variable() {
    let stand_in = OpenMeteo::start().unwrap();
    let mut settings = settings("unused".as_ref(), &[]);
    settings.vars = stand_in.env();
    settings.vars.insert("OPEN_METEO_BASE_URL".into(), "localhost:8080".into());
    assert_says(Builtin::Weather.open(&settings).unwrap_err(), "OPEN_METEO_BASE_URL: this must be an http");
}
