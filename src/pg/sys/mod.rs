//! Safe wrappers over PostgreSQL.
