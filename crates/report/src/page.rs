//! Fills the template. It escapes all but the style sheet, the script and the chart, which are ours.

use std::io;

use askama::Template;
use athena_agent_insights::CostKey;
use athena_agent_model::Change;
use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};

use crate::{Report, chart, findings, text};

const STYLE: &str = include_str!("../templates/report.css");
const SCRIPT: &str = include_str!("../templates/report.js");
/// Further findings and changes are folded away.
const UNFOLDED: usize = 8;
const MAX_AFFECTED: usize = 6;

#[derive(Template)]
#[template(path = "report.html", whitespace = "minimize")]
struct Page<'a> {
    report: &'a Report,
    /// The chart for a wide screen and for a narrow one, as its text must not shrink with it.
    charts: Option<(String, String)>,
}

impl Report {
    /// Writes the whole page.
    pub fn write_html(&self, out: &mut impl io::Write) -> io::Result<()> {
        let days = &self.spending.days;
        let page = Page {
            report: self,
            charts: chart::spend_by_day(days, 1080, 250).zip(chart::spend_by_day(days, 340, 220)),
        };
        page.write_into(out)
    }
}

impl Page<'_> {
    /// Allows the page's own style sheet and script, and nothing else: no request, frame or form.
    fn content_security_policy(&self) -> String {
        let hash = |source| BASE64_STANDARD.encode(Sha256::digest(source));
        format!(
            "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; base-uri 'none'; form-action 'none'",
            hash(STYLE),
            hash(SCRIPT),
        )
    }

    fn changes_with_effects(&self) -> u64 {
        let has_effects = |change: &&Change| !change.affects.is_empty();
        self.report.changes.iter().filter(has_effects).count() as u64
    }
}
