use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::task::JoinHandle;
use zabra_recipes::Access::{self, Exclusive, Shared};
use zabra_recipes::{Error, Lease, Lock, Loss, Result};

use super::contender::{Contender, Finish};
use super::{kill_leader, three_servers_and, wait_for_children};
use crate::harness::{EPHEMERAL, Nodes, Wait, wait_until};

const PATH: &str = "/locks/a";

fn acquire(contender: &Contender, access: Access) -> JoinHandle<Result<Lease>> {
    contender.start(|session| async move { Lock::new(&session, PATH).acquire(access).await })
}

fn try_acquire(contender: &Contender, access: Access) -> Option<Lease> {
    Lock::new(&contender.session, PATH).try_acquire(access).wait().unwrap()
}

/// Who is inside, and what has been seen there.
#[derive(Default)]
struct Room {
    inside: Vec<Access>,
    greatest_token: u64,
    greatest_exclusive_token: u64,
    turns: [usize; 5],
    faults: Vec<String>,
}

/// Leaves when dropped, as a killed contender's work does.
struct Visit(Arc<Mutex<Room>>);

impl Visit {
    fn begin(shared: &Arc<Mutex<Room>>, index: usize, access: Access, token: u64) -> Self {
        let room = &mut *shared.lock().unwrap();
        room.inside.push(access);
        let floor =
            if access == Exclusive { room.greatest_token } else { room.greatest_exclusive_token };
        if token <= floor || room.inside.len() > 1 && room.inside.contains(&Exclusive) {
            room.faults.push(format!("token {token} after {floor}, among {:?}", room.inside));
        }
        room.greatest_token = room.greatest_token.max(token);
        if access == Exclusive {
            room.greatest_exclusive_token = token;
        }
        room.turns[index] += 1;
        Self(shared.clone())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        self.0.lock().unwrap().inside.pop();
    }
}

#[test]
fn excludes_while_contenders_replies_and_the_leader_are_lost() {
    let (mut ensemble, contenders) = three_servers_and::<5>();
    let room = Arc::new(Mutex::new(Room::default()));
    for (index, contender) in contenders.iter().enumerate() {
        let (room, access) = (room.clone(), [Exclusive, Shared][index % 2]);
        contender.start(|session| async move {
            loop {
                let lease = Lock::new(&session, PATH).acquire(access).await.unwrap();
                let visit = Visit::begin(&room, index, access, lease.token());
                tokio::time::sleep(Duration::from_millis(2)).await;
                drop(visit);
                lease.release().await.unwrap();
            }
        });
    }
    let first_have_turns = |count| {
        let before = room.lock().unwrap().turns;
        let turns = |index: usize| room.lock().unwrap().turns[index] - before[index];
        wait_until("all have had turns", || (0..count).all(|index| turns(index) >= 5));
    };
    let [writer, reader, _other, reading_victim, writing_victim] = contenders;
    for lost in 1..=2 {
        writer.proxy.lose_reply_to("-lock-");
        reader.proxy.lose_reply_to("-lock-");
        writer.proxy.wait_for_lost_replies(lost);
        reader.proxy.wait_for_lost_replies(lost);
        first_have_turns(5);
    }
    writing_victim.kill();
    first_have_turns(4);
    kill_leader(&mut ensemble);
    reading_victim.kill();
    first_have_turns(3);
    assert_eq!(room.lock().unwrap().faults, [""; 0]);
}

#[test]
fn waiters_form_a_chain_and_readers_share() {
    let (ensemble, [first, second, third, fourth]) = three_servers_and();
    let client = ensemble.client();
    let held = [acquire(&first, Shared).finish(), try_acquire(&second, Shared).unwrap()];
    assert!(try_acquire(&third, Exclusive).is_none());

    let writer = acquire(&third, Exclusive);
    wait_for_children(&client, PATH, 3);
    let reader = acquire(&fourth, Shared);
    wait_for_children(&client, PATH, 4);
    let watched = || {
        let answers: String = ensemble.running().map(|server| server.word("wchp")).collect();
        answers.lines().filter(|line| line.starts_with('/')).map(String::from).collect::<Vec<_>>()
    };
    wait_until("both watch", || watched().len() == 2);
    assert!(watched().iter().any(|path| path == held[1].path()), "{:?}", watched());
    assert!(watched().iter().all(|path| path != held[0].path() && path != PATH));

    drop(held);
    let writer = writer.finish();
    assert!(watched().contains(&writer.path().into()) && !reader.is_finished());
    drop(writer);
    reader.finish();
}

#[test]
fn a_lost_or_cancelled_create_leaves_no_node() {
    let (ensemble, [holder, other]) = three_servers_and();
    let client = ensemble.client();
    client.make("/locks", b"");
    client.make(PATH, b"");
    holder.proxy.lose_reply_to("-lock-");
    let lease = acquire(&holder, Exclusive).finish();
    holder.proxy.wait_for_lost_replies(1);
    assert!(lease.path().ends_with("-lock-0000000000"), "{}", lease.path());

    other.proxy.go_down_at_reply_to("-lock-");
    let cancelled = acquire(&other, Exclusive);
    other.proxy.wait_for_lost_replies(1);
    cancelled.abort();
    assert!(cancelled.wait().is_err());
    assert_eq!(client.children(PATH).len(), 2);
    other.proxy.heal();
    wait_for_children(&client, PATH, 1);

    let lock = Lock::new(&other.session, PATH);
    assert!(lock.acquire_within(Shared, Duration::from_millis(100)).wait().unwrap().is_none());
    wait_for_children(&client, PATH, 1);

    let expiring = acquire(&other, Exclusive);
    wait_for_children(&client, PATH, 2);
    other.expire();
    other.proxy.heal();
    assert_eq!(expiring.wait().unwrap().err(), Some(Error::SessionExpired));
}

#[test]
fn keeps_order_where_sequence_numbers_wrap_or_stick() {
    let (ensemble, [contender]) = three_servers_and();
    let client = ensemble.client();
    client.make("/locks", b"");
    client.make(PATH, b"");
    let names = ["z-lock-2147483647", "y__lock__2147483647", "x-lock--2147483648"];
    let paths = names.map(|name| format!("{PATH}/{name}"));
    for (path, name) in paths.iter().zip(names) {
        client.create(path, name.as_bytes(), &EPHEMERAL).wait().unwrap();
    }
    for (path, name) in paths.iter().zip(names) {
        let leader = zabra_recipes::Election::new(&contender.session, PATH).leader().wait();
        assert_eq!(leader.unwrap().unwrap().id, name);
        assert!(try_acquire(&contender, Exclusive).is_none());
        client.delete(path, None).wait().unwrap();
    }
    assert!(try_acquire(&contender, Exclusive).is_some());
}

/// Events keep arriving, so the client itself sees nothing wrong.
#[test]
fn a_holder_that_is_not_heard_stops_before_the_next_begins() {
    let (ensemble, [next]) = three_servers_and();
    let client = ensemble.client();
    let holder = Contender::with_timeout(&ensemble, Duration::from_secs(4));
    client.make("/noise", b"");
    let mode = zookeeper_client::AddWatchMode::Persistent;
    let _noise = holder.session.client().watch("/noise", mode).wait().unwrap();
    let lease = acquire(&holder, Exclusive).finish();
    let successor = acquire(&next, Exclusive);
    holder.proxy.mute();
    let stopped = holder.start(|_| async move { (lease.lost().await, lease) });
    wait_until("the lock passes on", || {
        client.put("/noise", b"");
        successor.is_finished()
    });
    assert!(stopped.is_finished());
    let (loss, lease) = stopped.wait().unwrap();
    assert_eq!(loss, Loss::Unconfirmed);
    assert!(lease.deadline().is_none_or(|deadline| deadline < Instant::now()));
    assert!(successor.finish().token() > lease.token());
}
