//! The goppi command.

fn main() {}
