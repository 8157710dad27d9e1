//! TLS to the database, with libpq's meanings of `sslmode` and its files.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::X509;
use openssl::x509::store::{X509Lookup, X509Store, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::SslMode;

use super::conninfo::Conninfo;

pub struct Tls {
    /// The ways to try a server, in order.
    pub attempts: &'static [SslMode],
    pub connector: MakeTlsConnector,
}

impl Tls {
    pub fn new(settings: &Conninfo) -> Result<Self> {
        let system_roots = settings.get("sslrootcert") == Some("system");
        let mode = settings.get("sslmode").unwrap_or(if system_roots { "verify-full" } else { "prefer" });
        ensure!(!system_roots || mode == "verify-full", "sslrootcert=system needs sslmode=verify-full, not {mode}");
        let attempts: &[SslMode] = match mode {
            "disable" => &[SslMode::Disable],
            "allow" => &[SslMode::Disable, SslMode::Require],
            "prefer" => &[SslMode::Require, SslMode::Disable],
            "require" | "verify-ca" | "verify-full" => &[SslMode::Require],
            _ => bail!("invalid sslmode \"{mode}\"; use disable, allow, prefer, require, verify-ca or verify-full"),
        };

        let mut builder = SslConnector::builder(SslMethod::tls_client())?;
        builder.set_min_proto_version(Some(match settings.get("ssl_min_protocol_version") {
            None | Some("TLSv1" | "TLSv1.1" | "TLSv1.2") => SslVersion::TLS1_2,
            Some("TLSv1.3") => SslVersion::TLS1_3,
            Some(other) => bail!("invalid ssl_min_protocol_version \"{other}\""),
        }))?;
        if mode != "disable" {
            match settings.file("sslrootcert", ".postgresql/root.crt") {
                _ if system_roots => {}
                // Every mode checks the chain once there is a root certificate.
                Some(roots) => builder.set_cert_store(trusted(&roots, settings)?),
                None if mode.starts_with("verify") => bail!(
                    "sslmode={mode} needs a root certificate: set sslrootcert to its file or to \"system\", \
                     or put it in ~/.postgresql/root.crt"
                ),
                None => builder.set_verify(SslVerifyMode::NONE),
            }
            identify(&mut builder, settings)?;
        }

        let (mut connector, check_name) = (MakeTlsConnector::new(builder.build()), mode == "verify-full");
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(check_name);
            Ok(())
        });
        Ok(Tls { attempts, connector })
    }
}

/// A store that has these roots and no others, and the revocation list if there is one.
fn trusted(roots: &Path, settings: &Conninfo) -> Result<X509Store> {
    let mut store = X509StoreBuilder::new()?;
    let certificates = X509::stack_from_pem(&read(roots)?).unwrap_or_default();
    ensure!(!certificates.is_empty(), "{} holds no certificate in PEM form", roots.display());
    for certificate in certificates {
        store.add_cert(certificate)?;
    }
    if let Some(list) = settings.file("sslcrl", ".postgresql/root.crl") {
        let loaded = store.add_lookup(X509Lookup::file())?.load_crl_file(&list, SslFiletype::PEM);
        loaded.with_context(|| format!("could not read the revocation list {}", list.display()))?;
        store.set_flags(X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL)?;
    }
    Ok(store.build())
}

/// Sets the client's certificate, if it has one.
fn identify(builder: &mut SslConnectorBuilder, settings: &Conninfo) -> Result<()> {
    let Some(certificate) = settings.file("sslcert", ".postgresql/postgresql.crt") else { return Ok(()) };
    let key = settings.file("sslkey", ".postgresql/postgresql.key").context("sslcert needs sslkey")?;
    let loaded = builder.set_certificate_chain_file(&certificate);
    loaded.with_context(|| format!("could not read the certificate {}", certificate.display()))?;
    let (bytes, password) = (read(&key)?, settings.get("sslpassword").unwrap_or_default().as_bytes());
    ensure!(!password.contains(&0), "sslpassword has a NUL character");
    PKey::private_key_from_pem_passphrase(&bytes, password)
        .or_else(|_| PKey::private_key_from_der(&bytes))
        .and_then(|key| builder.set_private_key(&key))
        .with_context(|| format!("could not use the private key {}", key.display()))
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("could not read {}", path.display()))
}
