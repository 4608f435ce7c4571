//! Which hosts and paths are metered.

use caged_meter::{Endpoint, Error, ModelHosts, Standing};

fn verdict(hosts: &ModelHosts, host: &str, request: &str) -> &'static str {
    let Some(Standing::Metered { provider, .. }) = hosts.find(host, None) else {
        return "unmetered";
    };
    let (method, path) = request.split_once(' ').unwrap();
    match provider.endpoint(method, path) {
        Endpoint::Metered(_) => "metered",
        Endpoint::Free => "free",
        Endpoint::Refused(_) => "refused",
    }
}

#[test]
fn a_provider_is_found_on_any_port_and_in_any_spelling() {
    let found = ModelHosts::default().find("API.OpenAI.com.", Some(8443));
    assert!(matches!(found, Some(Standing::Metered { port: 443, plain: false, .. })));
}

#[test]
fn aliases_and_other_model_hosts_are_unmeterable() {
    let hosts = ModelHosts::default();
    let known = [
        "eu.api.openai.com",
        "us-east-1.api.x.ai",
        "generativelanguage.mtls.googleapis.com",
        "bedrock-runtime.us-east-1.amazonaws.com",
        "us-central1-aiplatform.googleapis.com",
        "mine.openai.azure.com",
        "api.business.githubcopilot.com",
        "chatgpt.com",
    ];
    assert_eq!(known.map(|host| hosts.find(host, Some(443))), [Some(Standing::Unmeterable); 8]);
    let others = ["s3.amazonaws.com", "downloads.claude.ai", "api.openai.com.example.com", "é"];
    assert_eq!(others.map(|host| hosts.find(host, None)), [None; 4]);
}

#[test]
fn only_metered_and_free_paths_pass() {
    let hosts = ModelHosts::default();
    let anthropic = |request| verdict(&hosts, "api.anthropic.com", request);
    assert_eq!(anthropic("POST /v1/messages?beta=true"), "metered");
    let free = ["POST /v1/messages/count_tokens", "GET /v1/models", "GET /v1/models/a", "HEAD /"];
    assert_eq!(free.map(anthropic), ["free"; 4]);
    let refused = [
        "POST /v1/messages/batches",
        "POST /v1/messages/",
        "POST //v1/messages",
        "POST /v1/Messages",
        "POST /v1/%6dessages",
        "POST /x/v1/messages",
        "POST /v1/messages;x",
        "POST /v1/messages#/count_tokens",
        "GET /v1/models/../messages",
        "GET /v1/models/%2e%2e",
        "GET /v1/messages",
        "PUT /v1/messages",
        "POST /v1/models",
    ];
    assert_eq!(refused.map(anthropic), ["refused"; 13]);

    let gemini = |request| verdict(&hosts, "generativelanguage.googleapis.com", request);
    assert_eq!(gemini("POST /v1beta/models/g:countTokens"), "free");
    let refused =
        ["POST /v1beta/models/g:batchGenerateContent", "GET /v1beta/models/g:generateContent"];
    assert_eq!(refused.map(gemini), ["refused"; 2]);
}

#[test]
fn an_operators_host_is_metered_on_its_own_port_under_any_prefix() {
    let mut hosts = ModelHosts::default();
    hosts.add("LLM.internal", 8000, true, "openai").unwrap();
    hosts.add("[fd00:0::1]", 443, false, "anthropic").unwrap();
    let found = hosts.find("llm.internal", Some(8000));
    assert!(matches!(found, Some(Standing::Metered { port: 8000, plain: true, .. })));
    assert_eq!(hosts.find("llm.internal", Some(22)), None);
    assert_eq!(verdict(&hosts, "llm.internal", "POST /team/a/chat/completions"), "metered");
    assert_eq!(verdict(&hosts, "llm.internal", "POST /v1/completions"), "refused");
    assert_eq!(verdict(&hosts, "fd00::1", "POST /v1/messages"), "metered");
    assert_eq!(hosts.metered_names().skip(5).collect::<Vec<_>>(), ["llm.internal", "fd00::1"]);
    assert_eq!(hosts.add("a", 1, true, "ollama"), Err(Error::Api("ollama".into())));
    assert_eq!(hosts.add("*.a", 1, true, "openai"), Err(Error::Host("*.a".into())));
}

#[test]
fn claude_code_may_read_its_rules_and_not_write_them() {
    let verdict = |host, request| verdict(&ModelHosts::default(), host, request);
    assert_eq!(verdict("api.anthropic.com", "GET /api/claude_code/settings"), "free");
    assert_eq!(verdict("api.anthropic.com", "GET /api/claude_code/policy_limits"), "free");
    assert_eq!(verdict("api.anthropic.com", "POST /api/claude_code/settings"), "refused");
    assert_eq!(verdict("api.openai.com", "GET /api/claude_code/settings"), "refused");
}
