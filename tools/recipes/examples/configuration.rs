//! A setting is updated, and a cache follows.
//!
//! `cargo run -p zabra-recipes --example configuration -- [HOSTS]`

use zabra_recipes::{Cache, Session, update};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let hosts = std::env::args().nth(1).unwrap_or("127.0.0.1:2181".into());
    let session = Session::connect(&hosts).await?;
    let mut cache = Cache::open(&session, "/examples/config").await?;
    let increment = |old: Option<&[u8]>| {
        let old = old.and_then(|old| str::from_utf8(old).ok()?.parse::<u64>().ok());
        (old.unwrap_or(0) + 1).to_string().into_bytes()
    };
    for _ in 0..3 {
        update(&session, "/examples/config/workers", increment).await?;
        for change in cache.changed().await? {
            let data = change.after.as_ref().map(|entry| String::from_utf8_lossy(&entry.data));
            println!("{} is now {data:?}", change.path);
        }
    }
    Ok(())
}
