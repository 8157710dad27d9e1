//! Joins the files that `sql/order` lists, and hands them to pgrx as the install script.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_SERVER").is_none() {
        return Ok(());
    }
    let read = |name: &str| {
        println!("cargo::rerun-if-changed=sql/{name}");
        fs::read_to_string(Path::new("sql").join(name))
            .map_err(|error| io::Error::new(error.kind(), format!("sql/{name}: {error}")))
    };
    let output = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    let script = output.join("install.sql");
    fs::write(&script, read("order")?.split_whitespace().map(read).collect::<io::Result<String>>()?)?;
    // The macro takes only a literal path.
    fs::write(output.join("install.rs"), format!("pgrx::extension_sql_file!({script:?}, bootstrap);"))
}
