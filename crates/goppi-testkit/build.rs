//! Builds the relay that lets the scripted tool server be started as a child process.
//!
//! Cargo builds a package's binaries only for that package's own tests, and this one is needed by the tests of others.

use std::env::var;
use std::path::Path;
use std::process::Command;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=relay/main.rs");
    let relay = Path::new(&var("OUT_DIR")?).join(if var("CARGO_CFG_WINDOWS").is_ok() { "relay.exe" } else { "relay" });
    let mut rustc = Command::new(var("RUSTC")?);
    rustc.args(["relay/main.rs", "--edition=2024", "-Cstrip=symbols", "--target", &var("TARGET")?, "-o"]).arg(&relay);
    // A check for another system has no linker to use, and runs no test.
    if var("TARGET")? == var("HOST")? && !rustc.status()?.success() {
        return Err("the relay did not compile".into());
    }
    println!("cargo::rustc-env=GOPPI_TESTKIT_RELAY={}", relay.display());
    Ok(())
}
