//! Every shortcut is held against the plain way: tokenize each part whole, join the tokens, hash block by block.

use std::sync::LazyLock;

use super::part::{RESERVED, token_bytes};
use super::*;
use crate::template::{ChatTemplate, Dialect, Effort};
use crate::tokenizer::Specials;

static TOKENIZER: LazyLock<Arc<Tokenizer>> = LazyLock::new(|| Arc::new(Tokenizer::embedded().unwrap()));
const TEXT: Descriptor = Descriptor(1 << 3);

fn draft_after(planner: &Arc<Planner>, tenant: &str, block_tokens: usize, start: Plan, texts: &[String]) -> Draft {
    let known = start.parts.len();
    let mut draft = Draft::new(planner, planner.root(&TOKENIZER, "model", tenant, block_tokens), start);
    let mut buffer = RecordBuffer::default();
    for text in &texts[known..] {
        buffer.push_field(TEXT, text).unwrap();
        draft.add(&mut buffer);
    }
    draft
}

fn draft(planner: &Arc<Planner>, tenant: &str, block_tokens: usize, texts: &[String]) -> Draft {
    draft_after(planner, tenant, block_tokens, Plan::default(), texts)
}

fn plain_blocks(planner: &Planner, size: usize, texts: &[String]) -> (usize, Vec<Key>) {
    let mut tokens = Vec::new();
    for text in texts {
        tokens.extend([RESERVED; 4]);
        TOKENIZER.encode(text, Specials::AsText, &mut tokens).unwrap();
    }
    let fields: [&[u8]; 4] =
        [&TOKENIZER.fingerprint(), &(size as u64).to_le_bytes(), b"model", &planner.tenant_key("t").0];
    let chain = |parent: &mut Key, block: &[u32]| {
        *parent = blake3::keyed_hash(&planner.secret, &[token_bytes(block), &parent.0].concat()).into();
        Some(*parent)
    };
    (tokens.len(), tokens.chunks_exact(size).scan(Key::of_fields(&planner.secret, &fields), chain).collect())
}

struct Random(blake3::OutputReader);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        let mut bytes = [0; 4];
        self.0.fill(&mut bytes);
        u32::from_le_bytes(bytes) as usize % bound
    }

    fn text(&mut self, words: usize) -> String {
        const WORDS: [&str; 12] = [" the", " cache", "\n", "  ", "😀", "缓存，", " ক্যাশ", "12345", "'s", ".", "_", "A"];
        (0..words).map(|_| WORDS[self.below(WORDS.len())]).collect()
    }

    /// Appends a turn, drops some, or edits one anywhere.
    fn change(&mut self, texts: &mut Vec<String>) {
        let chosen = self.below(texts.len());
        match self.below(4) {
            0 => {
                let words = [3, 200, 6000][self.below(3)];
                texts.push(self.text(words));
            }
            1 => texts.truncate(chosen + 1),
            _ => {
                let text = &mut texts[chosen];
                let start = text.floor_char_boundary([0, text.len(), self.below(text.len() + 1)][self.below(3)]);
                let end = text.floor_char_boundary(start + self.below(40));
                text.replace_range(start..end, &self.text(4));
            }
        }
    }
}

#[test]
fn a_warm_planner_agrees_with_the_plain_way() {
    for (block_tokens, max_bytes, threads) in [(7, 1 << 26, 1), (1568, 1 << 26, 3), (64, 1 << 18, 2)] {
        let mut random = Random(blake3::Hasher::new().update(&[7]).finalize_xof());
        let planner = Planner::new("secret", max_bytes, threads);
        let mut texts = vec![random.text(9000)];
        for _ in 0..120 {
            random.change(&mut texts);
            let plan = draft(&planner, "t", block_tokens, &texts).plan(0).unwrap();
            let (length, blocks) = plain_blocks(&planner, block_tokens, &texts);
            assert_eq!((plan.tokens(), &plan.blocks.keys), (length, &blocks));
            let cold = draft(&Planner::new("secret", 0, 1), "t", block_tokens, &texts).plan(0).unwrap();
            let keys = |plan: Plan| plan.parts.into_iter().map(|part| (part.end, part.digest, part.prefix));
            assert!(keys(plan).eq(keys(cold)));
            assert!(planner.bytes() <= max_bytes);
        }
    }
}

#[test]
fn going_on_from_a_part_gives_the_same_plan_or_says_that_it_cannot() {
    let mut random = Random(blake3::Hasher::new().update(&[8]).finalize_xof());
    let texts: Vec<_> = (0..60).map(|part| random.text([0, 1, 3, 40, 300][part % 5])).collect();
    for block_tokens in [0, 1, 4, 64, 1568] {
        let planner = Planner::new("secret", 0, 1);
        let whole = draft(&planner, "t", block_tokens, &texts).plan(40).unwrap();
        let mut words = Vec::new();
        whole.write(&mut words);
        for parts in 0..=texts.len() {
            let Some(start) = Plan::start_of(&words, parts, 0, block_tokens).unwrap() else {
                assert!(parts < 40 && block_tokens > 0);
                continue;
            };
            let resumed = draft_after(&planner, "t", block_tokens, start, &texts).plan(40).unwrap();
            assert_eq!((&resumed.parts, &resumed.blocks.keys), (&whole.parts, &whole.blocks.keys));
        }
    }
}

#[test]
fn several_threads_give_the_same_plan() {
    let texts = [Random(blake3::Hasher::new().finalize_xof()).text(400_000)];
    let planner = Planner::new("secret", 0, 4);
    assert_eq!(draft(&planner, "t", 1568, &texts).plan(0).unwrap().blocks.keys, plain_blocks(&planner, 1568, &texts).1);
}

#[test]
fn known_text_is_no_work_for_its_tenant_alone() {
    let texts = ["many words ".repeat(10_000)];
    let planner = Planner::new("secret", 1 << 26, 1);
    let first = draft(&planner, "a", 16, &texts).plan(0).unwrap();
    assert!(draft(&planner, "a", 16, &texts).is_quick());

    let other = draft(&planner, "b", 16, &texts);
    assert!(!other.is_quick());
    assert_ne!(other.plan(0).unwrap().blocks.keys[0], first.blocks.keys[0]);

    planner.forget(Some("a"));
    assert!(!draft(&planner, "a", 16, &texts).is_quick());
    assert!(draft(&planner, "b", 16, &texts).is_quick());
}

#[test]
fn keys_depend_on_the_secret() {
    let texts = ["some words".to_owned()];
    let plan = |secret| draft(&Planner::new(secret, 0, 1), "t", 4, &texts).plan(0).unwrap();
    assert_ne!(plan("one").blocks, plan("two").blocks);
}

#[test]
fn a_rendering_takes_from_its_parts_the_tokens_that_it_would_have_made() {
    const SOURCES: [&str; 3] = [
        "{% for m in messages %}<|endofprompt|>user\n{{ m.content }}{% endfor %}",
        "{% for m in messages %}{{ m.content | trim }}s{% endfor %}",
        "{% for m in messages | reverse %}{{ m.content | replace('12345A', '') }}<|endoftext|>{% endfor %}",
    ];
    let mut random = Random(blake3::Hasher::new().update(&[9]).finalize_xof());
    let (planner, mut quoted, mut rendered) = (Planner::new("secret", 1 << 26, 2), 0, 0);
    for source in SOURCES.iter().cycle().take(150) {
        let mut text = || {
            let (words, middle) = ([0, 60, 200, 2000][random.below(4)], ["", "", "<|endoftext|>"][random.below(3)]);
            let before = random.below(words + 1);
            [random.text(before), middle.into(), random.text(words - before)].concat()
        };
        let texts: Vec<String> = std::iter::repeat_with(&mut text).take(6).collect();
        let messages: Vec<_> = texts.iter().map(|text| serde_json::json!({ "content": text })).collect();
        let request = serde_json::json!({ "messages": messages }).to_string();
        let template = Arc::new(ChatTemplate::new(source, Dialect::default()).unwrap());
        let root = planner.root(&TOKENIZER, "model", "t", 1);
        let parts = draft(&planner, "t", 1, &texts).plan(0).unwrap().parts;

        let whole = template.render(&request).unwrap();
        let stored = parts
            .iter()
            .filter_map(|part| planner.store.lock().peek(root.owner.store_hash(part.content_hash), &root.owner));
        quoted += quoted::find_quotes(&TOKENIZER, stored, &whole)
            .unwrap()
            .iter()
            .map(|quote| quote.bytes.len())
            .sum::<usize>();
        rendered += whole.len();
        let mut tokens = Vec::new();
        TOKENIZER.encode(&whole, Specials::Parsed, &mut tokens).unwrap();
        let mut plain = blocks::BlockHasher::new(&planner.secret, root.key, 1, blocks::Blocks::default());
        plain.add_tokens(&tokens);

        let request = request.into_bytes();
        let mut job = RenderJob {
            planner: Arc::clone(&planner),
            root,
            template,
            request,
            extent: Extent::Whole,
            parts,
            now: 0,
            open_bytes: 0,
        };
        assert_eq!(job.run(Effort::Full).unwrap().unwrap().blocks.keys, plain.finish().keys);
    }
    assert!(quoted > rendered / 2);
}
