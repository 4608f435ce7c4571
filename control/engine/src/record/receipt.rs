//! The signed summary of a session. This is a stored format: only add to it.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::SystemTime;

use jiff::Timestamp;
use serde::de::value::MapDeserializer;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;

use super::SessionStatus;
use super::key::{Key, PublicKey};
use super::tally::Tally;
use crate::error::{Error, Result};
use crate::{Isolation, Money, Usage};

/// Keeps a receipt's signature from being good for anything else that the key signs.
const CONTEXT: &[u8] = b"caged receipt v1\n";

type Document = BTreeMap<String, Value>;

/// What a receipt says.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Claims {
    pub session_id: String,
    pub sandbox_id: String,
    pub name: Option<String>,
    pub isolation: Isolation,
    pub status: SessionStatus,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub event_count: u64,
    pub head_hash: String,
    #[serde(flatten)]
    pub tally: Tally,
}

/// A session's summary, signed with the installation's key.
///
/// It serialises to the JSON that `caged receipt --json` prints, and parses from it.
#[derive(Clone, Debug, PartialEq)]
pub struct Receipt {
    pub(super) claims: Claims,
    /// All that was signed, with any fields that another version added.
    document: Document,
    signature: String,
}

impl Receipt {
    /// The session that it is for.
    pub fn session_id(&self) -> &str {
        &self.claims.session_id
    }

    /// That session's sandbox.
    pub fn sandbox_id(&self) -> &str {
        &self.claims.sandbox_id
    }

    /// What the sandbox ran in: never [`Isolation::Auto`].
    pub fn isolation(&self) -> Isolation {
        self.claims.isolation
    }

    /// How the session stood when this was signed.
    pub fn status(&self) -> SessionStatus {
        self.claims.status
    }

    /// When the session opened.
    pub fn started_at(&self) -> SystemTime {
        system_time(self.claims.started_at)
    }

    /// When it closed.
    pub fn ended_at(&self) -> Option<SystemTime> {
        self.claims.ended_at.map(system_time)
    }

    /// How many events it covers.
    pub fn event_count(&self) -> u64 {
        self.claims.event_count
    }

    /// The hash of the last of them, in hex.
    pub fn head_hash(&self) -> &str {
        &self.claims.head_hash
    }

    /// What the session used.
    pub fn usage(&self) -> Usage {
        self.claims.tally.usage
    }

    /// Its trust score, from 0 to 100.
    pub fn trust_score(&self) -> u8 {
        self.claims.tally.trust_score
    }

    /// The lowest score that its sandbox has had, in this session or an earlier one.
    pub fn trust_lowest(&self) -> u8 {
        self.claims.tally.trust_lowest
    }

    /// The hosts of models that it reached and that could not be metered. Its cost leaves them out.
    pub fn unmetered_hosts(&self) -> impl Iterator<Item = &str> {
        self.claims.tally.unmetered_hosts.iter().map(String::as_str)
    }

    /// The public key that it claims to be signed with, in hex.
    pub fn public_key(&self) -> &str {
        self.document.get("public_key").and_then(Value::as_str).unwrap_or_default()
    }

    pub(super) fn sign(claims: Claims, key: &Key) -> Result<Self> {
        let mut document: Document = serde_json::to_value(&claims)
            .and_then(serde_json::from_value)
            .map_err(Error::record)?;
        let Tally { usage, budget, sandbox_cost, .. } = claims.tally;
        let amounts = [
            ("llm_cost", Some(usage.llm_cost)),
            ("compute_cost", Some(usage.compute_cost)),
            ("total_cost", Some(usage.total_cost())),
            ("sandbox_cost", Some(sandbox_cost)),
            ("budget", budget),
        ];
        document
            .extend(amounts.map(|(name, amount)| (name.to_owned(), amount.map(dollars).into())));
        document.insert("public_key".into(), key.public().to_string().into());
        let signature = key.sign(&signed_bytes(&document)?);
        Ok(Self { claims, document, signature })
    }

    pub(super) fn is_signed_by(&self, key: &PublicKey) -> bool {
        signed_bytes(&self.document).is_ok_and(|bytes| key.has_signed(&bytes, &self.signature))
    }

    fn from_document(mut document: Document) -> Option<Self> {
        let signature = document.remove("signature")?.as_str()?.to_owned();
        let text = |name: &str| document.get(name)?.as_str();
        let fields = document.iter().map(|(name, value)| (name.as_str(), value));
        let claims = Claims {
            session_id: text("session_id")?.to_owned(),
            sandbox_id: text("sandbox_id")?.to_owned(),
            name: text("name").map(str::to_owned),
            isolation: Isolation::from_name(text("isolation")?)?,
            status: SessionStatus::from_name(text("status")?)?,
            started_at: text("started_at")?.parse().ok()?,
            ended_at: text("ended_at").map(str::parse).transpose().ok()?,
            event_count: document.get("event_count")?.as_u64()?,
            head_hash: text("head_hash")?.to_owned(),
            tally: Tally::deserialize(MapDeserializer::new(fields)).ok()?,
        };
        Some(Self { claims, document, signature })
    }
}

/// A whole number is written as one, since tools that rewrite JSON drop a `.0`.
fn dollars(amount: Money) -> Value {
    let dollars = amount.as_dollars();
    dollars.to_string().parse::<u64>().map_or(dollars.into(), Value::from)
}

fn system_time(time: Timestamp) -> SystemTime {
    // On Linux, every timestamp fits.
    time.try_into().unwrap_or(SystemTime::UNIX_EPOCH)
}

/// The context, then the document as compact JSON with sorted keys.
fn signed_bytes(document: &Document) -> Result<Vec<u8>> {
    Ok([CONTEXT, &serde_json::to_vec(document).map_err(Error::record)?].concat())
}

impl Serialize for Receipt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let signature = ("signature".to_owned(), Value::from(self.signature.as_str()));
        serializer.collect_map(self.document.iter().chain([(&signature.0, &signature.1)]))
    }
}

impl FromStr for Receipt {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self> {
        let invalid = |why: String| {
            Error::Invalid(format!("not a receipt ({why}); save one with `caged receipt --json`"))
        };
        let document = serde_json::from_str(json).map_err(|error| invalid(error.to_string()))?;
        Self::from_document(document).ok_or_else(|| invalid("a field is missing or wrong".into()))
    }
}
