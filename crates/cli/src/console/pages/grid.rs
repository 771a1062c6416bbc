//! Clusters as tiles, which say less each as there are more of them.

use maud::{Markup, html};

use crate::console::html::{Tone, badge, text};
use crate::console::route::Route;

const MOST_CARDS: usize = 48;
const MOST_NAMES: usize = 120;

pub struct Tile<'a> {
    pub cluster: &'a str,
    pub tone: Tone,
    pub state: &'a str,
    pub note: String,
}

/// `id` tells it from the page's other grids.
pub fn grid(id: &str, mut tiles: Vec<Tile>) -> Markup {
    tiles.sort_by_key(|tile| (tile.tone, tile.state));
    // The script moves through a grid with the arrow keys, so only its first tile is a stop for Tab.
    let link = |index: usize, tile: &Tile, title: Option<&str>, content: Markup| {
        let stop = (index > 0).then_some("-1");
        html!(a class=(tile.tone.class()) href=(Route::Cluster(tile.cluster.into())) title=[title] tabindex=[stop] { (content) })
    };
    if tiles.len() <= MOST_CARDS {
        let card = |tile: &Tile| html!(strong { (tile.cluster) } (badge(tile.tone, tile.state)) span.quiet { (text(&tile.note)) });
        return html!(div.grid.cards id=(id) { @for (index, tile) in tiles.iter().enumerate() { (link(index, tile, None, card(tile))) } });
    }
    html! {
        @for alike in tiles.chunk_by(|a, b| a.state == b.state) {
            @let (first, named) = (&alike[0], alike.len() <= MOST_NAMES);
            h3 { (badge(first.tone, first.state)) " " (alike.len()) }
            div.grid.names[named].dots[!named] id={ (id) "-" (first.state.replace(' ', "-")) } {
                @for (index, tile) in alike.iter().enumerate() {
                    (link(index, tile, (!named).then_some(tile.cluster), html!(@if named { (tile.cluster) })))
                }
            }
        }
    }
}
