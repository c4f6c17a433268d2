//! The events, state and rules of goppi's agent loop, free of I/O.

mod message;

pub use message::{Call, Image, Message, Reply, Setup, Stop, ToolResult, ToolSpec, Usage};
