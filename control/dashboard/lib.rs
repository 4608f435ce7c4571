//! The dashboard's files, bundled. Building this takes Node, so only the command depends on it.

/// The page.
pub const INDEX_HTML: &str = include_str!(concat!(env!("OUT_DIR"), "/dist/index.html"));

/// Its script.
pub const APP_JS: &str = include_str!(concat!(env!("OUT_DIR"), "/dist/app.js"));

/// Its styles, which an exported replay has too.
pub const APP_CSS: &str = include_str!(concat!(env!("OUT_DIR"), "/dist/app.css"));

/// Its icon.
pub const ICON_SVG: &str = include_str!(concat!(env!("OUT_DIR"), "/dist/icon.svg"));

/// The script of an exported replay.
pub const OFFLINE_JS: &str = include_str!(concat!(env!("OUT_DIR"), "/dist/offline.js"));
