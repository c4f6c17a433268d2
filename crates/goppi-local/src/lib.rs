//! Language models that run inside the goppi process.
