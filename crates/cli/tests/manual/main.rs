//! The product as a newcomer meets it: the README's commands, the console in a browser, and then the guides'
//! commands, on one local fleet. It needs Chromium, ChromeDriver, and what real pods need, and fails without them:
//! `cargo test --workspace --test manual`.

mod browser;
mod console;
mod reader;
#[allow(dead_code, unused_imports, reason = "the other test targets use the rest")]
#[path = "../fleet/support/mod.rs"]
mod support;

/// It moves on to a fleet with nodes, so it comes last.
const TOUR: &str = "tour.md";

#[tokio::test]
async fn the_readme_the_console_and_the_guides_do_what_they_say() {
    let reader = reader::Reader::new().await;
    assert!(reader.follow("README.md").await >= 5);
    Box::pin(console::visit(&reader)).await;

    let pages = reader::root().join("docs").read_dir().unwrap();
    let mut pages: Vec<_> = pages.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    pages.retain(|name| name.ends_with(".md"));
    pages.sort_by_key(|name| (name == TOUR, name.clone()));
    let mut commands = 0;
    for page in pages {
        commands += reader.follow(&format!("docs/{page}")).await;
    }
    assert!(commands >= 40, "only {commands} commands were found");
}
