//! Kills the server at random moments, and then looks for all that it had acknowledged.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::host::{ASK, Client, Host, eventually, id_of, items};
use crate::leftovers;

const WORKERS: usize = 3;

/// Counted from its launch, so that some die while they recover from the last death.
const LONGEST_LIFE_MILLIS: u64 = 1500;

/// What the server has answered for.
#[derive(Default)]
struct Acknowledged {
    /// Each is the `mark` of an ingested event, or the path of a file that a command made.
    marks: HashSet<String>,
    calls: HashMap<String, u64>,
    snapshots: Vec<String>,
}

pub async fn kill_under_load(kills: usize) -> String {
    let host = Host::new(|_| {});
    let (server, client) = host.serve().await;
    // The first start unpacks the image, which takes longer than any life here.
    client.destroy(&client.create("container").await.unwrap()).await;
    drop(server);

    let acknowledged = RefCell::default();
    for round in 0..kills {
        let mut server = host.spawn();
        let life = Duration::from_millis(RandomState::new().hash_one(round) % LONGEST_LIFE_MILLIS);
        let killer = async {
            tokio::time::sleep(life).await;
            assert!(server.0.try_wait().unwrap().is_none(), "{}", host.log());
            drop(server);
        };
        // The load ends by itself once its server has died, unless that never answered.
        let mut load = Box::pin(work(&client, &acknowledged));
        tokio::select! {
            () = killer => drop(tokio::time::timeout(Duration::from_millis(50), load).await),
            _ = &mut load => panic!("the server stopped answering: {}", host.log()),
        }
        leftovers::await_no_processes().await;
    }

    let (server, client) = host.serve().await;
    clear(&client).await.unwrap();
    let figures = audit(&client, &acknowledged.into_inner()).await;
    leftovers::assert_none(&host, &client).await;
    drop(server);
    leftovers::await_no_processes().await;
    format!("{kills} kills: {figures}, of {} that the model served", host.model.calls().len())
}

/// Destroys what the last server left, which must come back with its disk first.
async fn clear(client: &Client) -> Option<()> {
    for (sandbox, index) in
        items(&client.attempt("GET sandboxes", Value::Null).await?).iter().zip(0..)
    {
        let id = id_of(sandbox);
        if index == 0 {
            client.attempt(&format!("POST sandboxes/{id}/resume"), Value::Null).await?;
            client.sh(&id, "true").await?;
        }
        client.destroy(&id).await?;
    }
    Some(())
}

/// Goes on until a request gets no answer.
async fn work(client: &Client, acknowledged: &RefCell<Acknowledged>) -> Option<()> {
    eventually(async || client.call("GET account", Value::Null).await).await;
    clear(client).await?;
    let worker = async || while one_life(client, acknowledged).await.is_some() {};
    join_all((0..WORKERS).map(|_| worker())).await;
    None
}

async fn one_life(client: &Client, acknowledged: &RefCell<Acknowledged>) -> Option<()> {
    let id = client.create("container").await?;
    let order = |verb| format!("POST sandboxes/{id}/{verb}");
    for turn in 0..3 {
        let mark = format!("{id}-{turn}");
        let event = json!({ "type": "other", "sandbox_id": id, "payload": { "mark": mark } });
        let counts = client.attempt("POST events/ingest", json!({ "events": [event] })).await?;
        assert_eq!(counts["accepted"], 1);
        acknowledged.borrow_mut().marks.insert(mark.clone());

        client.sh(&id, &format!("echo > {mark} && {ASK}")).await?;
        acknowledged.borrow_mut().marks.insert(format!("/workspace/{mark}"));
        *acknowledged.borrow_mut().calls.entry(id.clone()).or_default() += 1;
        if turn == 0 {
            let snapshot = client.attempt(&order("snapshots"), json!({})).await?;
            acknowledged.borrow_mut().snapshots.push(id_of(&snapshot));
        } else if turn == 1 {
            client.attempt(&order("pause"), Value::Null).await?;
            client.attempt(&order("resume"), Value::Null).await?;
        }
    }
    client.destroy(&id).await.map(drop)
}

async fn audit(client: &Client, acknowledged: &Acknowledged) -> String {
    let mut sessions = Vec::new();
    for page in 1.. {
        let found = items(&client.get(&format!("sessions?per_page=100&page={page}")).await["data"]);
        if found.is_empty() {
            break;
        }
        sessions.extend(found);
    }
    let (mut marks, mut calls) = (HashSet::new(), HashMap::<String, u64>::new());
    for session in &sessions {
        let (receipt, events) = client.verified(&id_of(session)).await;
        assert_ne!(receipt["status"], "active", "{receipt}");
        let words = events.iter().flat_map(|it| [&it["data"]["mark"], &it["data"]["path"]]);
        marks.extend(words.filter_map(|word| word.as_str().map(String::from)));
        let count = events.iter().filter(|event| event["type"] == "llm_call").count();
        assert_eq!(receipt["llm_calls"], count);
        *calls.entry(receipt["sandbox_id"].as_str().unwrap().into()).or_default() += count as u64;
    }
    assert_eq!(acknowledged.marks.difference(&marks).next(), None, "an event was lost");
    for (id, &count) in &acknowledged.calls {
        assert!(calls[id] >= count, "a charge of {id} was lost");
    }
    let charged: u64 = calls.values().sum();
    assert_eq!(client.get("billing/spending?from=2020-01-01").await["total"]["llm_calls"], charged);
    for snapshot in &acknowledged.snapshots {
        client.get(&format!("snapshots/{snapshot}/download/content")).await;
    }
    let (events, snapshots) = (acknowledged.marks.len(), acknowledged.snapshots.len());
    let answered: u64 = acknowledged.calls.values().sum();
    assert!(answered > 0 && snapshots > 0, "no server lived long enough to do any work");
    format!(
        "{} sessions verify; all {events} events, {snapshots} snapshots and {answered} calls that \
         were acknowledged are there; {charged} calls were charged",
        sessions.len()
    )
}
