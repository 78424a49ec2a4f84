//! The hosts on a launch's allow-list, and the places that it asks to connect to.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::text::head;
use crate::error::Error;

/// The longest name that DNS has.
const NAME_BYTES: usize = 253;

/// A name, `*.name` or an address, with an optional port.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
#[schemars(inline, with = "String")]
pub struct AllowedHost {
    pub(crate) host: Host,
    /// It stands for the names below `host`, and not for that itself.
    is_wildcard: bool,
    pub(crate) port: Option<u16>,
}

/// Each has one spelling: a name is in lower-case ASCII with no final dot, and an IPv4 address is never IPv6.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Host {
    Name(String),
    Address(IpAddr),
}

/// Where a connection is to go.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Target {
    pub host: Host,
    pub port: u16,
}

impl Host {
    /// An IPv6 address is in brackets. Forms such as `0x7f.1` are read as the addresses that they are.
    pub fn parse(text: &str) -> Option<Self> {
        let name = match url::Host::parse(text).ok()? {
            url::Host::Ipv4(address) => return Some(Self::Address(address.into())),
            url::Host::Ipv6(address) => return Some(Self::Address(address.to_canonical())),
            url::Host::Domain(name) => name,
        };
        let name = name.strip_suffix('.').unwrap_or(&name);
        let is_label = |label: &str| {
            !label.is_empty() && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        (name.len() <= NAME_BYTES && name.split('.').all(is_label)).then(|| Self::Name(name.to_owned()))
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name == "localhost" || name.ends_with(".localhost"),
            Self::Address(address) => address.is_loopback(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => f.write_str(name),
            Self::Address(IpAddr::V4(address)) => address.fmt(f),
            Self::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl From<std::net::SocketAddr> for Target {
    fn from(address: std::net::SocketAddr) -> Self {
        Self { host: Host::Address(address.ip().to_canonical()), port: address.port() }
    }
}

impl From<Target> for AllowedHost {
    fn from(Target { host, port }: Target) -> Self {
        Self { host, is_wildcard: false, port: Some(port) }
    }
}

impl AllowedHost {
    /// What it takes to reach `url`. For `localhost` that is both of its addresses.
    pub(crate) fn for_url(url: &str) -> Vec<Self> {
        let target =
            |url: url::Url| Some(Target { host: Host::parse(url.host_str()?)?, port: url.port_or_known_default()? });
        let Some(target) = url::Url::parse(url.trim()).ok().and_then(target) else { return Vec::new() };
        let at = |address: IpAddr| Target { host: Host::Address(address), port: target.port }.into();
        match target.host {
            Host::Name(_) if target.host.is_loopback() => {
                vec![at(Ipv4Addr::LOCALHOST.into()), at(Ipv6Addr::LOCALHOST.into())]
            }
            _ => vec![target.into()],
        }
    }

    /// What to write in place of `localhost`, which inside the launch leads to its own servers.
    pub(crate) fn loopback_advice(&self) -> Option<String> {
        let port = self.port.map_or("PORT".to_owned(), |port| port.to_string());
        (matches!(self.host, Host::Name(_)) && self.host.is_loopback())
            .then(|| format!("`{self}` is the launch's own; to reach this machine's, list 127.0.0.1:{port}"))
    }

    pub(crate) fn admits(&self, target: &Target) -> bool {
        self.covers(&target.clone().into())
    }

    /// Whether it admits all that `other` does.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let is_below = match (&self.host, &other.host) {
            (Host::Name(own), Host::Name(name)) => name.strip_suffix(own).is_some_and(|start| start.ends_with('.')),
            _ => false,
        };
        let is_same = self.host == other.host && self.is_wildcard == other.is_wildcard;
        (is_same || (self.is_wildcard && is_below)) && self.port.is_none_or(|port| other.port == Some(port))
    }
}

impl FromStr for AllowedHost {
    type Err = Error;

    fn from_str(typed: &str) -> Result<Self, Error> {
        let refuse = |cure: &str| Error::usage(format!("`{}` is not a host", head(typed, NAME_BYTES)), cure);
        let usual = "Write a name, `*.name` or an address, with or without a port: example.com, *.example.com:443.";
        let text = typed.trim();
        if text.contains('/') {
            return Err(refuse("Write only the host and the port: no scheme, path or range of addresses."));
        }
        if let Ok(address) = text.parse::<Ipv6Addr>() {
            return Ok(Self { host: Host::Address(address.to_canonical()), is_wildcard: false, port: None });
        }
        let (host, port) = match text.rsplit_once(':').filter(|_| !text.ends_with(']')) {
            Some((host, port)) => {
                let port = port.parse::<std::num::NonZeroU16>().map_err(|_| refuse("A port is from 1 to 65535."))?;
                (host, Some(port.get()))
            }
            None => (text, None),
        };
        let below = host.strip_prefix("*.");
        match Host::parse(below.unwrap_or(host)).ok_or_else(|| refuse(usual))? {
            Host::Address(_) if below.is_some() => Err(refuse(usual)),
            host => Ok(Self { host, is_wildcard: below.is_some(), port }),
        }
    }
}

impl fmt::Display for AllowedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.is_wildcard { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Serialize for AllowedHost {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for AllowedHost {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.parse().map_err(serde::de::Error::custom)
    }
}

/// Whether an address leads beyond this machine and its own networks.
pub(crate) fn is_public(address: IpAddr) -> bool {
    let inner = |high: u16, low: u16| is_public(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into());
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            // "This network", the range of carriers and mesh VPNs, the protocols' own, multicast and the reserved rest.
            let is_special = matches!(v4.octets(), [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [224..=255, ..]);
            !(v4.is_private() || v4.is_loopback() || v4.is_link_local() || is_special)
        }
        IpAddr::V6(v6) => match v6.segments() {
            // NAT64 and 6to4 carry an IPv4 address.
            [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => inner(high, low),
            [first, ..] => first & 0xe000 == 0x2000,
        },
    }
}

#[cfg(any(test, fuzzing))]
inventory::submit!(crate::fuzz::Target {
    name: "host",
    samples: || ["*.Example.org.:443", "[::ffff:10.0.0.1]:80", "0x7f.1", "bücher.test"].map(str::to_owned).into(),
    read: |bytes| {
        if let Ok(host) = String::from_utf8_lossy(bytes).parse::<AllowedHost>() {
            assert_eq!(host.to_string().parse::<AllowedHost>().ok(), Some(host));
        }
    },
});

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn host(text: &str) -> AllowedHost {
        text.parse().unwrap()
    }

    #[test]
    fn each_host_has_one_spelling() {
        let spellings = [
            (" Example.COM. ", "example.com"),
            ("*.Bücher.example:8443", "*.xn--bcher-kva.example:8443"),
            ("0x7f.1:80", "127.0.0.1:80"),
            ("::1", "[::1]"),
            ("[::ffff:10.0.0.1]:22", "10.0.0.1:22"),
        ];
        for (typed, spelled) in spellings {
            assert_eq!(host(typed).to_string(), spelled);
        }
    }

    #[test]
    fn a_malformed_host_is_refused_by_name() {
        let wrong =
            ["", "*", "*.", "a.*.b", "*a.b", "a..b", "a b", "a,b", "a:0", "a:65536", "a:", "https://a", "10.0.0.0/8"];
        for typed in wrong.into_iter().chain(["*.10.0.0.1", "user@a", "1.2.3.4.5", "[::1"]) {
            let refusal = typed.parse::<AllowedHost>().unwrap_err();
            assert_eq!(refusal.message(), format!("`{typed}` is not a host"));
        }
    }

    #[test]
    fn a_wildcard_covers_only_what_is_below_its_name() {
        for covered in ["a.example.com:443", "a.b.example.com:443", "*.example.com:443", "*.a.example.com:443"] {
            assert!(host("*.example.com:443").covers(&host(covered)), "{covered}");
        }
        for other in
            ["example.com:443", "badexample.com:443", "a.example.com:80", "a.example.com", "a.example.com.evil:443"]
        {
            assert!(!host("*.example.com:443").covers(&host(other)), "{other}");
        }
        assert!(!host("example.com").covers(&host("*.example.com")));
    }

    #[test]
    fn an_address_of_a_private_network_is_not_public_in_any_form() {
        let private = "0.0.0.0 10.1.2.3 100.100.1.1 127.9.9.9 169.254.1.1 172.31.0.1 192.168.1.1 224.0.0.1 255.255.255.255 \
                       :: ::1 fe80::1 fd00::1 ff02::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:7f00:1::1 ::10.0.0.1";
        for address in private.split(' ') {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["203.0.113.7", "172.32.0.1", "2001:db8::1", "64:ff9b::cb00:7107"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_host_reads_back_as_itself(typed in r"(\*\.)?[a-cA0-9x.:\[\]%é_-]{0,12}(:[0-9]{1,5})?") {
            if let Ok(read) = typed.parse::<AllowedHost>() {
                prop_assert_eq!(&host(&read.to_string()), &read);
                prop_assert!(read.covers(&read));
            }
        }
    }
}
