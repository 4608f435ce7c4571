//! What was spent, and estimates.

use caged_server::Plan;
use serde_json::{Value, json};

use crate::fixture::{Host, SHARED};

#[tokio::test(flavor = "multi_thread")]
async fn totals_agree_and_a_member_sees_only_their_own() {
    let host = Host::new(SHARED).await;
    host.charge(60);
    let (owner, member) = (host.owner("acme", Plan::Team), host.member("acme", "dev"));
    let account = owner.get("account").await["id"].take();
    let config = format!("{SHARED}[budget.accounts]\n{account} = 5000");
    std::fs::write(host.home.path().join("config.toml"), config).unwrap();
    let mut costs = Vec::new();
    for client in [&owner, &member] {
        let sandbox = client.create(json!({ "name": format!("n{}", costs.len()) })).await;
        client.ok(&format!("DELETE {sandbox}"), Value::Null).await;
        let (sandbox, session) = (client.get(&sandbox).await, client.get("sessions/last").await);
        let cost = sandbox["compute_seconds"].as_f64().unwrap();
        let same =
            [&sandbox["cost"], &sandbox["total_cost"], &sandbox["spent_usd"], &session["cost_usd"]];
        assert!(cost >= 1.0 && same == [&json!(cost); 4], "{sandbox} {session}");
        costs.push(cost);
    }
    let sum: f64 = costs.iter().sum();
    assert_eq!(owner.get("billing/usage").await["total_cost"], sum);
    let usage = member.get("billing/usage").await;
    let seconds = usage["compute_minutes"].as_f64().unwrap() * 60.0
        + usage["pending_seconds"].as_f64().unwrap();
    assert_eq!(seconds, costs[1]);
    assert_eq!(host.client.get("billing/usage").await["total_cost"], 0.0);

    for (by, names) in [("member", ["owner", "dev"]), ("sandbox", ["n0", "n1"])] {
        let groups = owner.get(&format!("billing/spending?by={by}")).await["groups"].take();
        let cost = |name| {
            groups.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["total_cost"]
                .as_f64()
        };
        assert_eq!(names.map(cost), [Some(costs[0]), Some(costs[1])]);
    }
    let own = member.get("billing/spending").await;
    assert_eq!(own["total"]["total_cost"], costs[1]);
    assert_eq!(own["monthly_cap"], json!({ "limit": 5000.0, "spent": sum }));
    assert_eq!(owner.get("billing/spending?to=2020-02-29").await["groups"], json!([]));
    owner
        .refused("GET billing/spending?from=2020-02-02&to=2020-02-01", Value::Null, 400, "is after")
        .await;
    host.end().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_estimate_uses_the_servers_prices() {
    let host = Host::new("").await;
    let path = "billing/estimate?sessions=90&seconds=1500&tokens_in=120000&tokens_out=20000";
    let total = async |more| host.client.get(&format!("{path}&{more}")).await["total_cost"].take();
    assert_eq!(total("price_in=3&price_out=15").await, 63.9);
    host.charge(0);
    assert_eq!(total("model=claude-sonnet-4-6&cpus=1").await, 59.4);
    for (more, words) in [
        ("model=x", "no listed price"),
        ("price_in=-1", "price_in"),
        ("minutes=1", "unknown field"),
    ] {
        host.client.refused(&format!("GET {path}&{more}"), Value::Null, 400, words).await;
    }
}
