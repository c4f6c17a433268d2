//! The MCP servers that come with goppi.
