//! The 28 WMO weather codes that Open-Meteo reports.

/// The condition in Korean and English, such as `맑음 (clear sky)`.
pub(super) fn describe(code: u8) -> String {
    let (korean, english) = match code {
        0 => ("맑음", "clear sky"),
        1 => ("대체로 맑음", "mainly clear"),
        2 => ("구름 조금", "partly cloudy"),
        3 => ("흐림", "overcast"),
        45 => ("안개", "fog"),
        48 => ("착빙성 안개", "rime fog"),
        51 => ("약한 이슬비", "light drizzle"),
        53 => ("이슬비", "moderate drizzle"),
        55 => ("강한 이슬비", "dense drizzle"),
        56 => ("약한 어는 이슬비", "light freezing drizzle"),
        57 => ("강한 어는 이슬비", "dense freezing drizzle"),
        61 => ("약한 비", "light rain"),
        63 => ("비", "moderate rain"),
        65 => ("강한 비", "heavy rain"),
        66 => ("약한 어는 비", "light freezing rain"),
        67 => ("강한 어는 비", "heavy freezing rain"),
        71 => ("약한 눈", "light snow"),
        73 => ("눈", "moderate snow"),
        75 => ("강한 눈", "heavy snow"),
        77 => ("쌀알눈", "snow grains"),
        80 => ("약한 소나기", "light rain showers"),
        81 => ("소나기", "moderate rain showers"),
        82 => ("매우 강한 소나기", "violent rain showers"),
        85 => ("약한 소낙눈", "light snow showers"),
        86 => ("강한 소낙눈", "heavy snow showers"),
        95 => ("뇌우", "thunderstorm"),
        96 => ("약한 우박을 동반한 뇌우", "thunderstorm with light hail"),
        99 => ("강한 우박을 동반한 뇌우", "thunderstorm with heavy hail"),
        _ => ("알 수 없음", "unknown"),
    };
    format!("{korean} ({english})")
}
