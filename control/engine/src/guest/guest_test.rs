//! The driver against a scripted agent, which does what a real one never would.

use std::sync::Arc;
use std::time::Duration;

use caged_protocol::{
    Decoder, FileTask, Observation, Report, Status, Stream, Task, WINDOW, encode,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use super::*;
use crate::record::{Log, Opening, Record};

/// Starts job 1, has the agent send `script` and then go quiet, and runs the driver for `time`.
/// Returns the driver's failure, if any, and the events' data.
async fn drive(
    script: Vec<u8>,
    paused: bool,
    time: Duration,
) -> (Option<String>, Vec<serde_json::Value>) {
    let home = TempDir::new().unwrap();
    let record = Arc::new(Record::open(home.path()).unwrap());
    let log = Arc::new(
        Log::begin(
            Arc::clone(&record),
            Opening { sandbox_id: "cage_1".into(), ..Opening::default() },
        )
        .unwrap(),
    );
    let (link, mut reports, agent) = Link::open().unwrap();
    agent.set_nonblocking(true).unwrap();
    let mut agent = tokio::net::UnixStream::from_std(agent).unwrap();
    let watch = Watch {
        silence: Duration::from_secs(2),
        record_mib: 1,
        memory_mib: 128,
        disk_gib: None,
        is_restored: false,
    };
    let mut driver = Driver::new(&link, &log, &Arc::default(), watch, Box::new(|| 0));

    let guest = async {
        let job =
            link.start(Task::File(FileTask::Read { path: "/a".into() }), Purpose::Work, || None);
        let (_job, _) = tokio::join!(biased; job, agent.write_all(&script));
        tokio::time::sleep(time).await;
    };
    let failure = tokio::select! {
        biased;
        () = guest => None,
        result = driver.run(&mut reports, watch::channel(paused).1) => Some(result.unwrap_err().to_string()),
    };
    let events = record.events(&log.session_id(), None, 0, 100).unwrap();
    (failure, events.into_iter().map(|event| event.data).collect())
}

fn launched_then(reports: impl IntoIterator<Item = Report>) -> Vec<u8> {
    let launched = Report::Launched { job: 1, error: None };
    [launched].into_iter().chain(reports).flat_map(|report| encode(&report).unwrap()).collect()
}

async fn failure_after(script: Vec<u8>) -> String {
    drive(script, false, Duration::from_secs(60)).await.0.expect("the guest was not given up on")
}

fn output(len: usize) -> Report {
    Report::Output { job: 1, stream: Stream::Stdout, data: vec![0; len] }
}

#[tokio::test]
async fn output_past_its_credit_ends_the_guest() {
    let failure = failure_after(launched_then(vec![output(WINDOW / 4); 8])).await;
    assert!(failure.contains("beyond its credit"), "{failure}");
}

#[tokio::test]
async fn empty_output_cannot_queue_up_for_free() {
    assert!(failure_after(launched_then([output(0)])).await.contains("beyond its credit"));
}

#[tokio::test]
async fn made_up_credit_ends_the_guest() {
    let credit = Report::Credit { job: 1, bytes: usize::MAX };
    assert!(failure_after(launched_then([credit])).await.contains("never sent"));
}

#[tokio::test]
async fn a_job_cannot_end_twice() {
    let exited = Report::Exited { job: 1, status: Status::Code(0), timed_out: false };
    assert!(failure_after(launched_then(vec![exited; 2])).await.contains("ended twice"));
}

#[tokio::test]
async fn a_huge_frame_is_refused_before_it_is_read() {
    let script = [launched_then([]), vec![0xff; 4]].concat();
    assert!(failure_after(script).await.contains("over the limit"));
}

#[tokio::test]
async fn a_flood_of_events_meets_the_record_limit() {
    let flood = vec![Report::Observed(Observation::Lost { reason: "x".repeat(1000) }); 2000];
    assert!(failure_after(launched_then(flood)).await.contains("limit of 1 MiB"));
}

#[tokio::test]
async fn last_words_carry_no_escape_codes() {
    let failed = Report::Failed { reason: "\x1b]0;title\x07".into() };
    assert_eq!(failure_after(launched_then([failed])).await, "its agent failed:  ]0;title ");
}

#[tokio::test]
async fn silence_is_one_event_unless_the_sandbox_is_paused() {
    let quiet = |paused| drive(launched_then([]), paused, Duration::from_secs(6));
    let ((failure, events), (_, while_paused)) = tokio::join!(quiet(false), quiet(true));
    assert_eq!(failure, None);
    assert_eq!(events.iter().map(|event| &event["code"]).collect::<Vec<_>>(), ["agent_silent"]);
    assert_eq!(while_paused.len(), 0);
}

/// Small bytes often decode, and then name the same few jobs and programs.
fn reports() -> impl Strategy<Value = Vec<Report>> {
    let decode = |(kind, body): (u8, [u8; 31])| {
        let mut decoder = Decoder::<Report>::default();
        decoder.push(&[&32u32.to_le_bytes()[..], &[kind], &body].concat());
        decoder.pop().ok().flatten().filter(|report| *report != Report::Stopped)
    };
    let observed =
        encode(&Report::Observed(Observation::Lost { reason: String::new() })).unwrap()[4];
    let kind = prop_oneof![40 => Just(observed), 1 => 0..16u8];
    let body = prop::array::uniform(prop_oneof![4 => 0..2u8, 1 => 0..6u8]);
    let all = prop::collection::vec((kind, body), 200);
    all.prop_map(move |all| all.into_iter().filter_map(decode).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 48, ..Default::default() })]

    #[test]
    fn any_reports_are_recorded_or_end_the_guest(reports in reports()) {
        let script = [launched_then(reports), vec![0xff; 4]].concat();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let failure = runtime.block_on(failure_after(script));
        prop_assert!(failure.starts_with("its agent"), "{failure}");
    }
}
