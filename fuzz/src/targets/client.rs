//! The client protocol: whatever clients send, a standalone server goes on serving others, and
//! its disk holds exactly its state.

use std::time::Duration;

use zabra::replica::storage::Opened;
use zabra::replica::txns_of;

use super::clients::Clients;
use super::input::Input;
use super::server::{Exit, Server, empty_disks, open, standalone_config};

pub fn run(bytes: &[u8]) {
    serve(&mut Input(bytes)).expect("no client can stop a server");
}

fn serve(input: &mut Input<'_>) -> Result<(), Exit> {
    let mut config = standalone_config();
    config.skip_acl = input.rarely();
    let mut server = Server::start(config, empty_disks(), input.flag())?;
    let mut clients = Clients::default();
    clients.play(&mut server, input)?;

    // A stalled disk may have cost the server its lease.
    server.pass_time(Duration::from_secs(1));
    clients.settle(&mut server)?;
    let granted = clients.sessions.len();
    clients.open_session(&mut server);
    clients.settle(&mut server)?;
    assert!(clients.sessions.len() > granted, "a newcomer gets no session");

    server.cut_power();
    let Opened { mut state, recovered, .. } = open(&server.config, &server.disks)?;
    for txn in recovered.unapplied.iter().flat_map(txns_of) {
        let (stamp, txn) = txn?;
        state.apply(stamp, &txn, &mut (), None)?;
    }
    let served = server.exchange.read();
    assert_eq!((state.zxid(), state.digest()), (served.zxid(), served.digest()));
    Ok(())
}
