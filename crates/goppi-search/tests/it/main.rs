//! Searches through the public interface.

mod words;
