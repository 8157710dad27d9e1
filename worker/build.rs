//! Gives the worker the extension's version.

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=../Cargo.toml");
    let manifest = std::fs::read_to_string("../Cargo.toml")?;
    let version = manifest.lines().find_map(|line| line.strip_prefix("version = ")).expect("the extension has one");
    println!("cargo::rustc-env=VERSION={}", version.trim_matches('"'));
    Ok(())
}
