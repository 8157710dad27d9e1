//! The origins that the worker may call, each with what is sent to it and to no other.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use log::warn;
use reqwest::header::{ACCEPT, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Client, ClientBuilder, Proxy, RequestBuilder, redirect, retry};
use serde::Deserialize;
use url::{Host, Url, form_urlencoded};

use crate::secret::{Redactor, Secrets, Value};

/// An origin's section of the configuration file.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listing {
    headers: BTreeMap<String, Value>,
    query: BTreeMap<String, Value>,
    ca_file: Option<PathBuf>,
    proxy: Option<Value>,
}

pub struct Origin {
    /// Such as `https://api.acme.example`, with a port only if it is not the scheme's own.
    pub name: String,
    pub redactor: Redactor,
    client: Client,
    headers: HeaderMap,
    query: BTreeMap<String, String>,
}

pub struct Origins(BTreeMap<String, Arc<Origin>>);

impl Origins {
    /// Those of the file, and those that the command line allows. Paths are relative to `directory`.
    pub fn new(listed: BTreeMap<String, Listing>, allowed: &[String], directory: &Path) -> Result<Self> {
        let mut listings = BTreeMap::new();
        for (text, listing) in listed {
            let name = parse(&text)?;
            ensure!(listings.insert(name.clone(), listing).is_none(), "the origin {name} is listed twice");
        }
        for text in allowed {
            listings.entry(parse(text)?).or_default();
        }
        ensure!(
            !listings.is_empty(),
            "no origin is listed, so nothing may be called; use --allow https://HOST, or --config with a file that \
             has [origins.\"https://HOST\"]"
        );
        // A client reads the system's certificates, which takes long enough to be worth sharing.
        let shared = client().build()?;
        let origins = listings.into_iter().map(|(name, listing)| {
            let origin = Origin::new(&name, &listing, directory, &shared).with_context(|| format!("origin {name}"))?;
            Ok((name, Arc::new(origin)))
        });
        origins.collect::<Result<_>>().map(Origins)
    }

    pub fn of(&self, url: &Url) -> Option<&Arc<Origin>> {
        self.0.get(&url.origin().ascii_serialization())
    }

    pub fn names(&self) -> impl ExactSizeIterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

impl Origin {
    fn new(name: &str, listing: &Listing, directory: &Path, shared: &Client) -> Result<Self> {
        let mut secrets = Secrets::default();
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json"))]);
        for (header, value) in &listing.headers {
            let key = HeaderName::try_from(header)
                .map_err(|_| anyhow!("a header's name has a character that is not allowed"))?;
            let value = secrets.read(header, value, directory).and_then(|text| Ok(HeaderValue::try_from(text)?));
            headers.insert(key, value.with_context(|| format!("header {header}"))?);
        }
        let mut query = BTreeMap::new();
        for (parameter, value) in &listing.query {
            let text = secrets.read(parameter, value, directory).with_context(|| format!("parameter {parameter}"))?;
            query.insert(parameter.clone(), text);
        }
        let redactor = secrets.redactor()?;
        if redactor.has_secrets() && travels_in_the_clear(&Url::parse(name)?) {
            warn!("the secrets of {name} will cross the network unencrypted; use https");
        }
        let client = match listing {
            Listing { ca_file: None, proxy: None, .. } => shared.clone(),
            _ => own_client(listing, directory)?,
        };
        Ok(Origin { name: name.to_owned(), redactor, client, headers, query })
    }

    /// A request with this origin's headers and parameters.
    pub fn get(&self, mut url: Url) -> RequestBuilder {
        if !self.query.is_empty() {
            // A page link may repeat a parameter, masked. The others keep their bytes, since they may be signed.
            let is_ours =
                |pair: &str| form_urlencoded::parse(pair.as_bytes()).any(|(name, _)| self.query.contains_key(&*name));
            let others: Vec<_> = url.query().unwrap_or_default().split('&').filter(|pair| !is_ours(pair)).collect();
            let query = form_urlencoded::Serializer::for_suffix(others.join("&"), 0).extend_pairs(&self.query).finish();
            url.set_query(Some(&query));
        }
        self.client.get(url).headers(self.headers.clone())
    }
}

/// An origin's name. What is not an origin may hold a secret, so no error quotes more of it than the origin.
fn parse(text: &str) -> Result<String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("an origin must be http:// or https://, a host, and perhaps a port")?;
    let name = url.origin().ascii_serialization();
    ensure!(url.as_str() == format!("{name}/"), "an origin has no login, path or query; write {name}");
    ensure!(!name.contains('*'), "the origin {name} has a wildcard; list each origin");
    Ok(name)
}

fn travels_in_the_clear(url: &Url) -> bool {
    let is_local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    url.scheme() == "http" && !is_local
}

/// A redirect that was followed, or a retry, would be a request that no token paid for. A proxy from the environment
/// would be a host that the configuration does not list.
fn client() -> ClientBuilder {
    let agent = concat!("pg-freshness-worker/", env!("VERSION"));
    Client::builder().user_agent(agent).redirect(redirect::Policy::none()).retry(retry::never()).no_proxy()
}

fn own_client(listing: &Listing, directory: &Path) -> Result<Client> {
    let mut builder = client();
    if let Some(path) = listing.ca_file.as_ref().map(|file| directory.join(file)) {
        let pem = fs::read(&path).with_context(|| format!("could not read the ca_file {}", path.display()))?;
        let roots = Certificate::from_pem_bundle(&pem).unwrap_or_default();
        ensure!(!roots.is_empty(), "the ca_file {} holds no certificate in PEM form", path.display());
        builder = builder.tls_certs_only(roots);
    }
    if let Some(proxy) = &listing.proxy {
        let url = Url::parse(&proxy.read(directory).context("proxy")?).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        builder = builder.proxy(Proxy::all(url.context("the proxy must be an http:// or https:// URL")?)?);
    }
    Ok(builder.build()?)
}
