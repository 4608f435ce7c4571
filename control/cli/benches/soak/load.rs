//! Many sandboxes: at once, and one after another.

use std::fs;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream};

use crate::host::{Client, Host, Server, items};
use crate::leftovers;

const AT_ONCE: usize = 2;

/// Longer than the server keeps an idle thread, or memory that it has freed.
const SETTLING: Duration = Duration::from_secs(12);

/// What the server's process holds.
#[derive(Debug)]
struct Held {
    memory_kib: usize,
    threads: usize,
    descriptors: usize,
}

impl Held {
    async fn by(server: &Server) -> Self {
        tokio::time::sleep(SETTLING).await;
        let process = format!("/proc/{}", server.0.id());
        let status = fs::read_to_string(format!("{process}/status")).unwrap();
        let field = |name| {
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.split_whitespace().next().unwrap().parse().unwrap()
        };
        let descriptors = fs::read_dir(format!("{process}/fd")).unwrap().count();
        Self { memory_kib: field("RssAnon:"), threads: field("Threads:"), descriptors }
    }
}

async fn each<T, R>(all: impl IntoIterator<Item = T>, work: impl AsyncFn(T) -> R) -> Vec<R> {
    stream::iter(all).map(|item| work(item)).buffered(AT_ONCE).collect().await
}

pub async fn crowd(isolation: &str, count: usize) -> String {
    let host = Host::new(|_| {});
    let (server, client) = host.serve().await;
    let (mut ids, mut report) = (Vec::new(), format!("{count} sandboxes at once ({isolation})"));
    // The first makes what all of them share.
    ids.extend(client.create(isolation).await);
    for total in [count / 10, count] {
        let (began, more) = (Instant::now(), total - ids.len());
        ids.extend(each(0..more, async |_| client.create(isolation).await.unwrap()).await);
        let millis = began.elapsed().as_millis() / more as u128;
        report += &format!("\nup to {total}: {millis} ms each, {:?}", Held::by(&server).await);
    }
    each(&ids, async |id| {
        let name = client.sh(id, "cat /proc/sys/kernel/hostname").await.unwrap();
        assert_eq!(name.trim(), id.replace('_', "-"));
    })
    .await;
    let listed = items(&client.get("sandboxes").await);
    assert_eq!(listed.iter().filter(|sandbox| sandbox["status"] == "running").count(), count);
    each(&ids, async |id| client.destroy(id).await.unwrap()).await;
    each(&ids, async |id| drop(client.verified(id).await)).await;
    leftovers::assert_none(&host, &client).await;
    format!("{report}\nafterwards: {:?}", Held::by(&server).await)
}

pub async fn cycles(count: usize) -> String {
    let host = Host::new(|_| {});
    let (server, client) = host.serve().await;
    let (mut report, mut held) = (format!("{count} cycles"), Vec::new());
    for fifth in 1..=5 {
        let began = Instant::now();
        each(0..count / 5, async |_| cycle(&client).await.unwrap()).await;
        let (time, now) = (began.elapsed(), Held::by(&server).await);
        report += &format!("\nup to {}: {time:.1?}, {now:?}", fifth * count / 5);
        held.push(now);
    }
    leftovers::assert_none(&host, &client).await;
    let (first, last) = (&held[0], &held[4]);
    // A pooled connection or a helper thread may be there at one look and not at the other.
    assert!(last.threads <= first.threads + 2, "{report}");
    assert!(last.descriptors <= first.descriptors + 2, "{report}");
    assert!(last.memory_kib <= first.memory_kib * 5 / 4, "{report}");
    report
}

async fn cycle(client: &Client) -> Option<()> {
    let id = client.create("container").await?;
    client.sh(&id, "echo hi > note").await?;
    client.destroy(&id).await.map(drop)
}
