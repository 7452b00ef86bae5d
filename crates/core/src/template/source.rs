//! What Jinja and transformers do to a template's source that minijinja does not.

/// Makes every line end `\n`, and turns `{% generation %}`, which only marks text for training, into a plain scope.
pub fn prepare(source: &str) -> String {
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    let pieces = source.split_inclusive("%}").map(|piece| {
        let tag = piece.strip_suffix("%}").and_then(|piece| piece.rsplit_once("{%")).map(|(_, tag)| tag);
        let name = tag.map(|tag| tag.trim_matches(['-', '+']).trim());
        match (name, piece.rsplit_once("generation")) {
            (Some("generation" | "endgeneration"), Some((before, after))) => format!("{before}with{after}"),
            _ => piece.to_owned(),
        }
    });
    pieces.collect()
}
