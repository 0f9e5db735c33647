//! One client's links to the servers, which can lose a chosen reply or fall silent.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};

use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::wait_until;

#[derive(Clone, Default)]
pub struct Proxy(Arc<Mutex<Faults>>);

#[derive(Default)]
struct Faults {
    /// The reply to the next request that has this text is lost.
    marked: Option<&'static str>,
    stays_down_after_loss: bool,
    /// The marked request itself is lost too.
    loses_request: bool,
    lost_replies: usize,
    /// Connections are closed at their next message.
    is_down: bool,
    /// Requests vanish, while events still arrive.
    is_mute: bool,
}

impl Proxy {
    /// Returns the address that leads to `server`.
    pub async fn listen(&self, server: SocketAddr) -> SocketAddr {
        let listener = TcpListener::bind((server.ip(), 0)).await.unwrap();
        let (address, proxy) = (listener.local_addr().unwrap(), self.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(proxy.clone().relay(client, server));
            }
        });
        address
    }

    pub fn lose_reply_to(&self, text: &'static str) {
        self.faults().marked = Some(text);
    }

    pub fn go_down_at_reply_to(&self, text: &'static str) {
        self.faults().stays_down_after_loss = true;
        self.lose_reply_to(text);
    }

    pub fn go_down_instead_of(&self, text: &'static str) {
        self.faults().loses_request = true;
        self.go_down_at_reply_to(text);
    }

    #[track_caller]
    pub fn wait_for_lost_replies(&self, count: usize) {
        wait_until("the reply is lost", || self.faults().lost_replies >= count);
    }

    pub fn go_down(&self) {
        self.faults().is_down = true;
    }

    pub fn mute(&self) {
        self.faults().is_mute = true;
    }

    pub fn heal(&self) {
        let mut faults = self.faults();
        *faults = Faults { lost_replies: faults.lost_replies, ..Faults::default() };
    }

    fn faults(&self) -> MutexGuard<'_, Faults> {
        self.0.lock().unwrap()
    }

    async fn relay(self, mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        // The client reports a reset and an orderly close as different errors, so take turns.
        if self.faults().lost_replies.is_multiple_of(2) {
            SockRef::from(&client).set_linger(Some(std::time::Duration::ZERO))?;
        }
        let (mut from_client, mut to_client) = client.split();
        let (mut from_server, mut to_server) = server.split();
        let doomed_xid = Mutex::new(None);
        let requests = async {
            loop {
                let frame = self.read_frame(&mut from_client).await?;
                let has = |text: &mut &str| frame.windows(text.len()).any(|w| w == text.as_bytes());
                if self.faults().marked.take_if(has).is_some() {
                    if self.faults().loses_request {
                        return self.lose_reply();
                    }
                    *doomed_xid.lock().unwrap() = Some(frame[4..8].to_vec());
                }
                if !self.faults().is_mute {
                    to_server.write_all(&frame).await?;
                }
            }
        };
        let replies = async {
            loop {
                let frame = self.read_frame(&mut from_server).await?;
                if doomed_xid.lock().unwrap().as_deref() == Some(&frame[4..8]) {
                    return self.lose_reply();
                }
                to_client.write_all(&frame).await?;
            }
        };
        tokio::select! {
            result = requests => result,
            result = replies => result,
        }
    }

    fn lose_reply(&self) -> io::Result<()> {
        let mut faults = self.faults();
        faults.lost_replies += 1;
        faults.is_down = faults.stays_down_after_loss;
        Err(io::ErrorKind::ConnectionAborted.into())
    }

    /// With its length in front.
    async fn read_frame(&self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Vec<u8>> {
        let length = stream.read_u32().await?;
        let mut frame = length.to_be_bytes().to_vec();
        frame.resize(4 + length as usize, 0);
        stream.read_exact(&mut frame[4..]).await?;
        if self.faults().is_down { Err(io::ErrorKind::NetworkDown.into()) } else { Ok(frame) }
    }
}
