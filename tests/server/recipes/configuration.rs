use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};

use zabra_recipes::{Cache, compare_and_set, update};

use super::contender::Finish;
use super::{kill_leader, three_servers_and};
use crate::harness::{Nodes, Wait, wait_until};

/// What a user knows who has applied each change that the cache reported.
struct Follower(Cache, BTreeMap<String, Vec<u8>>);

impl Follower {
    #[track_caller]
    fn reaches(&mut self, nodes: &[(&str, &str)]) {
        let wanted = nodes.iter().map(|&(path, data)| (path.into(), data.into())).collect();
        while self.1 != wanted {
            for change in self.0.changed().wait().unwrap() {
                let known = match change.after {
                    Some(entry) => self.1.insert(change.path, entry.data.to_vec()),
                    None => self.1.remove(&change.path),
                };
                assert_eq!(known, change.before.map(|entry| entry.data.to_vec()));
            }
        }
    }
}

#[test]
fn a_cache_catches_up_on_what_it_missed() {
    let (mut ensemble, [reader]) = three_servers_and();
    let client = ensemble.client();
    reader.proxy.lose_reply_to("/c");
    let mut follower = Follower(Cache::open(&reader.session, "/c").wait().unwrap(), [].into());
    for path in ["/c", "/c/a", "/c/a/b", "/c/d", "/c-other"] {
        client.make(path, b"0");
    }
    follower.reaches(&[("/c", "0"), ("/c/a", "0"), ("/c/a/b", "0"), ("/c/d", "0")]);

    reader.proxy.go_down();
    client.delete("/c/a/b", None).wait().unwrap();
    client.put("/c/d", b"1");
    reader.proxy.heal();
    follower.reaches(&[("/c", "0"), ("/c/a", "0"), ("/c/d", "1")]);
    client.put("/c/a", b"2");
    follower.reaches(&[("/c", "0"), ("/c/a", "2"), ("/c/d", "1")]);

    let client = kill_leader(&mut ensemble);
    reader.expire();
    client.delete("/c/a", None).wait().unwrap();
    reader.proxy.heal();
    follower.reaches(&[("/c", "0"), ("/c/d", "1")]);
    client.make("/c/e", b"3");
    follower.reaches(&[("/c", "0"), ("/c/d", "1"), ("/c/e", "3")]);
}

#[test]
fn each_update_counts_once() {
    let (mut ensemble, contenders) = three_servers_and::<3>();
    let session = &contenders[0].session;
    contenders[0].proxy.lose_reply_to("receipt");
    assert_eq!(compare_and_set(session, "/c/n", None, b"0").wait(), Ok(true));
    assert_eq!(compare_and_set(session, "/c/n", None, b"0").wait(), Ok(false));
    assert_eq!(compare_and_set(session, "/c/n", Some(1), b"0").wait(), Ok(false));

    let (stop, done) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicU32::new(0)));
    let number = |data: &[u8]| str::from_utf8(data).unwrap().parse::<u32>().unwrap();
    let increment = move |old: Option<&[u8]>| (number(old.unwrap()) + 1).to_string().into();
    let [first, second, _] = contenders.each_ref().map(|contender| {
        let (stop, done) = (stop.clone(), done.clone());
        contender.start(|session| async move {
            while !stop.load(SeqCst) {
                update(&session, "/c/n", increment).await?;
                done.fetch_add(1, SeqCst);
            }
            Ok(())
        })
    });
    let progress = || {
        let before = done.load(SeqCst);
        wait_until("updates go on", || done.load(SeqCst) > before + 10);
    };
    let [_first, unlucky, victim] = contenders;
    for lost in 1..=8 {
        unlucky.proxy.lose_reply_to("receipt");
        unlucky.proxy.wait_for_lost_replies(lost);
        progress();
    }
    let client = kill_leader(&mut ensemble);
    progress();
    victim.kill();
    progress();
    stop.store(true, SeqCst);
    first.finish();
    second.finish();
    // The victim may have died between its last write and counting it.
    let (written, counted) = (number(&client.read("/c/n")), done.load(SeqCst));
    assert!((counted..=counted + 1).contains(&written), "{written} written, {counted} counted");
    assert_eq!(client.children("/c/n"), [""; 0]);
}

#[test]
fn a_lost_reply_does_not_hide_whose_write_won() {
    let (ensemble, [writer]) = three_servers_and();
    let client = ensemble.client();
    client.make("/n", b"0");
    // First it wins and is overwritten. Then it loses to a write of the very same data.
    for wins in [true, false] {
        writer.proxy.go_down_at_reply_to("receipt");
        let version = if wins { 0 } else { 1 };
        let attempt = writer.start(|session| async move {
            compare_and_set(&session, "/n", Some(version), b"same").await
        });
        writer.proxy.wait_for_lost_replies(version as usize + 1);
        if wins {
            client.put("/n", b"same");
        }
        writer.proxy.heal();
        assert_eq!(attempt.finish(), wins);
    }
    assert_eq!(client.stat("/n").unwrap().version, 2);
}
