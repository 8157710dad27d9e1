//! Endpoints: the requests that keep a guarded table fresh, and what their answers mean.
