use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::testing::{Machine, create, frame_of};
use super::*;
use crate::proto::{ErrorCode, Password, Reader, ReplyHeader, Step};

fn error_of(reply: &[u8]) -> Option<ErrorCode> {
    ErrorCode::from_code(Reader::new(&reply[4..]).read::<ReplyHeader>().unwrap().error)
}

fn run(machine: &mut Machine, session: Attachment, step: Step<'_>) -> Option<ErrorCode> {
    machine.plan_request(session, &frame_of(step));
    error_of(machine.apply_all(&mut ()).last().unwrap())
}

/// The overlay's whole job: results must not depend on how far applying lags behind planning.
#[test]
fn pipelining_changes_no_result() {
    for seed in 0..20 {
        let outcome = |apply_chance| {
            let mut writes = ChaCha8Rng::seed_from_u64(seed);
            let mut pace = ChaCha8Rng::seed_from_u64(seed);
            let mut machine = Machine::new();
            let mut sessions = [machine.plan_open(), machine.plan_open()];
            let mut replies = Vec::new();
            for _ in 0..1_000 {
                machine.plan_random(&mut writes, &mut sessions);
                while pace.random_bool(apply_chance)
                    && let Some(reply) = machine.apply_one(&mut ())
                {
                    replies.push(reply);
                }
            }
            replies.extend(machine.apply_all(&mut ()));
            (replies, machine.state.digest())
        };
        let in_step = outcome(1.0);
        assert!(in_step == outcome(0.5) && in_step == outcome(0.0), "seed {seed}");
    }
}

#[test]
fn the_first_failed_check_wins() {
    use ErrorCode::*;
    let mut machine = Machine::new();
    let session = machine.plan_open();
    let mut creating = |path: &str, flags| {
        run(&mut machine, session, Step::Create(create(path.as_bytes(), flags)))
    };
    assert_eq!(creating("/a", 0), None);
    assert_eq!(creating("/a/e", 1), None);
    assert_eq!(creating("/a/", 2), None);
    assert_eq!(creating("/a/0000000001", 0), Some(NodeExists));
    assert_eq!(creating("/", 0), Some(NodeExists));
    assert_eq!(creating("a", 0), Some(BadArguments));
    assert_eq!(creating("a/b", 0), Some(NoNode));
    assert_eq!(creating("/a/", 0), Some(BadArguments));
    assert_eq!(creating("/a//b", 0), Some(NoNode));
    assert_eq!(creating("/a/e/f", 0), Some(NoChildrenForEphemerals));
    assert_eq!(creating("/missing/b", 7), Some(BadArguments));

    let mut deleting = |path: &str, version| {
        run(&mut machine, session, Step::Delete { path: Some(path.as_bytes()), version })
    };
    assert_eq!(deleting("/a", 5), Some(BadVersion));
    assert_eq!(deleting("/a", 0), Some(NotEmpty));
    assert_eq!(deleting("/zookeeper/quota", -1), Some(BadArguments));
}

#[test]
fn only_the_latest_attachment_may_write_or_expire() {
    let mut machine = Machine::new();
    let former = machine.plan_open();
    let attach = |password| Intent::Attach { session: former.session, timeout_ms: 1, password };
    machine.plan(attach(Password([0; 16])));
    assert_eq!(run(&mut machine, former, Step::Create(create(b"/a", 1))), None);

    machine.plan(attach(Password([9; 16])));
    machine.plan(Intent::Expire(former));
    let late = run(&mut machine, former, Step::Create(create(b"/b", 0)));
    assert_eq!(late, Some(ErrorCode::SessionMoved));
    assert!(machine.state.tree().find(b"/a").is_some());
}

#[test]
fn a_session_with_many_ephemerals_closes_in_bounded_parts() {
    let mut machine = Machine::new();
    let session = machine.plan_open();
    for _ in 0..25_000 {
        machine.plan_request(session, &frame_of(Step::Create(create(b"/e", 3))));
    }
    let mut parts = 1;
    while machine.plan(Intent::Expire(session)) == Planned::Part {
        let late = run(&mut machine, session, Step::Create(create(b"/late", 1)));
        assert_eq!(late, Some(ErrorCode::SessionExpired));
        parts += 1;
    }
    machine.apply_all(&mut ());
    assert_eq!(parts, 3);
    assert_eq!(machine.state.tree().node_count(), 4);
    assert_eq!(machine.state.sessions().iter().len(), 0);
}

#[test]
fn reaping_is_decided_against_what_is_planned() {
    let mut machine = Machine::new();
    let session = machine.plan_open();
    let reaps = |machine: &mut Machine, path: &[u8]| {
        machine.plan(Intent::Reap { path });
        error_of(machine.apply_all(&mut ()).last().unwrap()).is_none()
    };
    for (path, flags) in [(&b"/plain"[..], 0), (b"/box", 4), (b"/ttl", 5)] {
        run(&mut machine, session, Step::Create(create(path, flags)));
        assert!(!reaps(&mut machine, path));
    }
    machine.plan_request(session, &frame_of(Step::Create(create(b"/box/a", 0))));
    assert!(!reaps(&mut machine, b"/box"));
    run(&mut machine, session, Step::Delete { path: Some(b"/box/a"), version: -1 });
    assert!(reaps(&mut machine, b"/box"));

    for _ in 0..50 {
        assert!(!reaps(&mut machine, b"/plain"));
    }
    assert!(reaps(&mut machine, b"/ttl"));
}
