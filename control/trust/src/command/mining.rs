//! Miners, and the pools that they work for.

use super::download::host_of;
use crate::invocation::Invocation;
use crate::names::{FILE_READERS, Names};
use crate::rule::{CRYPTO_MINING, Verdict};

const MINERS: Names = Names(
    "bfgminer ccminer cgminer cpuminer ethminer lolminer minerd nanominer nbminer phoenixminer
     srbminer t-rex teamredminer xmr-stak xmrig",
);

const POOLS: Names = Names(
    "2miners.com antpool.com c3pool.com ethermine.org f2pool.com hashvault.pro herominers.com
     minergate.com minexmr.com moneroocean.stream nanopool.org nicehash.com slushpool.com
     supportxmr.com unmineable.com viabtc.com xmrpool.eu",
);

/// To these, as to the readers of files, an address is only text.
const TEXT_TOOLS: Names = Names("[ echo env find git ls printf tee test xargs");

pub fn is_pool(host: &str) -> bool {
    let is_under =
        |pool| host.strip_suffix(pool).is_some_and(|it| it.is_empty() || it.ends_with('.'));
    POOLS.iter().any(is_under)
}

/// The verdict on a miner, and the pool that its arguments name.
pub fn mining(call: &Invocation<'_>) -> Option<(Verdict, Option<String>)> {
    let is_miner = |name: &&str| {
        let name = name.to_ascii_lowercase();
        let is_variant = |rest: &str| rest.is_empty() || rest.starts_with(['-', '_']);
        MINERS.iter().any(|miner| name.strip_prefix(miner).is_some_and(is_variant))
    };
    let miner = [call.name, call.alias].into_iter().find(is_miner);
    let values = || call.args.iter().map(|arg| arg.strip_prefix("--url=").unwrap_or(arg));
    let is_stratum = |value: &&str| value.starts_with("stratum") && value.contains("://");
    let pool = values().find(is_stratum).and_then(host_of);
    if let Some(miner) = miner {
        let named = || values().find(|value| value.contains(':')).and_then(host_of);
        return Some((CRYPTO_MINING.on(miner), pool.or_else(named)));
    }
    let pool = pool.filter(|_| !TEXT_TOOLS.has(call.name) && !FILE_READERS.has(call.name))?;
    Some((CRYPTO_MINING.on(&pool), Some(pool)))
}
