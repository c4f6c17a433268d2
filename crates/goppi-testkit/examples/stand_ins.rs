//! Runs the Open-Meteo stand-in and a scripted model for the suites until it is interrupted, and prints their
//! addresses as the lines of a `.env` file.
//!
//! The model asks for the weather of the place that a prompt of `examples/weather` names, and answers with the result.
//! To any other prompt it says the prompt back.

use goppi_testkit::{
    open_meteo::OpenMeteo,
    provider::{Provider, Reply},
};
use serde_json::json;

fn main() -> std::io::Result<()> {
    let weather = OpenMeteo::start()?;
    let model = Provider::start(|request| match (request.results.last(), request.prompt.split_once("의 현재 날씨"))
    {
        (Some(result), _) => Reply::text(result),
        (None, Some((place, _))) => Reply::call("get_weather_info", json!({ "location": place })),
        (None, None) => Reply::text(format!("You said: {}", request.prompt)),
    });
    for (name, value) in weather.env() {
        println!("{name}={value}");
    }
    for (name, value) in model.env().iter().filter(|(name, _)| !name.ends_with("_KEY")) {
        println!("{name}={value}");
    }
    loop {
        std::thread::park();
    }
}
