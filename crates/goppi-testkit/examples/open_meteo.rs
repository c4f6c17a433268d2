//! Runs the Open-Meteo stand-in until it is interrupted, and prints its variables as the lines of a `.env` file.

use goppi_testkit::open_meteo::OpenMeteo;

fn main() -> std::io::Result<()> {
    let stand_in = OpenMeteo::start()?;
    for (name, value) in stand_in.env() {
        println!("{name}={value}");
    }
    loop {
        std::thread::park();
    }
}
