//! Three parties arrive one by one, and leave together.
//!
//! `cargo run -p zabra-recipes --example barrier -- [HOSTS]`

use std::time::Duration;

use futures::future::try_join_all;
use zabra_recipes::{Barrier, Session};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hosts = std::env::args().nth(1).unwrap_or("127.0.0.1:2181".into());
    let session = Session::connect(&hosts).await?;
    let path = format!("/examples/barrier/{}", session.client().session_id());
    let barrier = Barrier::new(&session, &path);
    let meet = async |party: u32| {
        tokio::time::sleep(party * Duration::from_millis(300)).await;
        println!("{party} arrives");
        barrier.arrive(3).await.inspect(|()| println!("{party} goes on"))
    };
    try_join_all([1, 2, 3].map(meet)).await?;
    Ok(())
}
