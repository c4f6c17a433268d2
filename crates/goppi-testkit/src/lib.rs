//! A scripted model provider and tool server with faults, for goppi's tests and benchmarks.

pub mod open_meteo;
pub mod provider;
pub mod tool_server;
