//! Which prefixes are cached, and until when.
//!
//! Invariant: in a chain of blocks, a parent expires no sooner and was used no earlier than its child, because each
//! commit renews the whole chain with one lifetime, tail first. So the stored blocks of a chain are always a prefix of
//! it, as are the live ones, and a lookup can bisect.

mod chunked;
mod recency;
mod registry;
mod table;

use std::cell::LazyCell;
use std::cmp::Reverse;

use crate::Key;
use recency::Recency;
use registry::Registry;
use table::{Slot, Table};

type RawKey = [u8; Key::BYTES];

/// The most that one tenant's use of one model takes beside its entries: the registries at their sparsest.
const BYTES_PER_SCOPE: usize = 440;
/// The share of the memory that is set aside for scopes, as a divisor.
const SCOPE_SHARE: usize = 3;
/// How many tenants each eviction looks at, beside the one that needs the room and the last to give it.
const SAMPLED_TENANTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// The longest unbroken run of live keys from the first. Takes O(log n) probes.
    Run,
    /// The last live key. Takes O(n) probes.
    Deepest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Match {
    /// The matched key's number, counted from 1, or 0.
    pub depth: usize,
    pub ttl_seconds: u32,
    /// The depth if nothing had expired.
    pub stored_depth: usize,
}

pub struct Commit<'a> {
    pub model: &'a str,
    pub tenant: &'a str,
    /// The prompt's head first.
    pub keys: &'a [RawKey],
    /// One for each key, or one for all.
    pub ttl_seconds: &'a [u32],
    /// One for each key, or one for all.
    pub tokens: &'a [u32],
    /// Epoch milliseconds.
    pub at: u64,
    pub capacity_tokens: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ScopeName {
    model: Key,
    tenant: Key,
}

struct Scope {
    model: u32,
    tenant: u32,
    entries: u32,
}

#[derive(Default)]
struct Tenant {
    order: Recency<0>,
    entries: u32,
    scopes: u32,
}

#[derive(Default)]
struct Model {
    order: Recency<1>,
    tokens: u64,
}

/// An expired entry stays until its room is needed, so that a miss can be told from an expiry. A full index then takes
/// the least recently used entry of the tenant that holds the most, so that no tenant can push out a smaller one.
#[derive(Default)]
pub struct PrefixIndex {
    table: Table,
    tenants: Registry<Key, Tenant>,
    /// The tenant that last gave up a live entry, and the one that was last looked at.
    largest: u32,
    hand: u32,
    scopes: Registry<ScopeName, Scope>,
    models: Registry<Key, Model>,
    max_entries: usize,
    max_scopes: usize,
}

impl PrefixIndex {
    pub fn new(max_bytes: usize) -> Self {
        let scope_bytes = max_bytes / SCOPE_SHARE;
        let max_entries = ((max_bytes - scope_bytes) / Table::BYTES_PER_ENTRY).clamp(1, Slot::MAX as usize - 1);
        Self { max_entries, max_scopes: (scope_bytes / BYTES_PER_SCOPE).max(1), ..Self::default() }
    }

    pub fn entries(&self) -> usize {
        self.table.len()
    }

    pub fn bytes(&self) -> usize {
        self.table.bytes() + self.scopes.len() * BYTES_PER_SCOPE
    }

    pub fn lookup(&self, keys: &[RawKey], rule: Rule, at: u64) -> Match {
        if let Some(last) = keys.last_chunk() {
            self.table.prefetch(last.map(Key));
        }
        let entry = |key: &RawKey| self.table.find(Key(*key)).map(|slot| &self.table[slot]);
        let depth_where = |keys: &[RawKey], holds: &dyn Fn(&RawKey) -> bool| match rule {
            Rule::Run => run_length(keys, holds),
            Rule::Deepest => keys.iter().rposition(holds).map_or(0, |index| index + 1),
        };
        let stored_depth = depth_where(keys, &|key| entry(key).is_some());
        let depth = depth_where(&keys[..stored_depth], &|key| entry(key).is_some_and(|entry| entry.expires > at));
        let ttl_seconds = keys[..depth].last().and_then(entry).map_or(0, |entry| entry.ttl_seconds);
        Match { depth, ttl_seconds, stored_depth }
    }

    /// Stores or renews each key. A live entry keeps the longer lifetime, and no expiry moves back.
    pub fn commit(&mut self, commit: &Commit) {
        let nth = |values: &[u32], index: usize| values.get(index).or(values.last()).copied().unwrap_or_default();
        let name = LazyCell::new(|| ScopeName { model: digest(commit.model), tenant: digest(commit.tenant) });
        let mut expected: Option<Slot> = None;
        for (index, &key) in commit.keys.iter().enumerate().take(self.max_entries).rev() {
            // The last commit of this chain left each parent right after its child, which saves a probe of the table.
            let found = expected.filter(|&slot| self.table[slot].key.0 == key).or_else(|| self.table.find(Key(key)));
            expected = found.and_then(|slot| Recency::<0>::newer_than(&self.table, slot));
            let slot = match found {
                Some(slot) => self.unlink(slot),
                None => self.insert(Key(key), *name, nth(commit.tokens, index), commit.at),
            };
            let entry = &mut self.table[slot];
            let kept_ttl = if entry.expires > commit.at { entry.ttl_seconds } else { 0 };
            entry.ttl_seconds = kept_ttl.max(nth(commit.ttl_seconds, index));
            entry.expires = entry.expires.max(commit.at.saturating_add(u64::from(entry.ttl_seconds) * 1000));
            let Scope { model, tenant, .. } = self.scopes[entry.scope];
            self.tenants[tenant].order.push_newest(&mut self.table, slot);
            self.models[model].order.push_newest(&mut self.table, slot);
        }
        if let Some(capacity) = commit.capacity_tokens
            && let Some(model) = self.models.find(&name.model)
        {
            while let Some(oldest) = self.models[model].order.oldest().filter(|_| self.models[model].tokens > capacity)
            {
                self.remove(oldest);
            }
        }
    }

    pub fn remove_keys(&mut self, keys: &[RawKey]) {
        for &key in keys {
            if let Some(slot) = self.table.find(Key(key)) {
                self.remove(slot);
            }
        }
    }

    /// Removes the entries of a model, of a tenant, of both together, or all. Takes O(entries).
    pub fn clear(&mut self, model: Option<&str>, tenant: Option<&str>) {
        if model.is_none() && tenant.is_none() {
            *self = Self { max_entries: self.max_entries, max_scopes: self.max_scopes, ..Self::default() };
        }
        let (model, tenant) = (model.map(digest), tenant.map(digest));
        for number in 0..self.tenants.numbers_given() {
            let wanted = tenant.is_none_or(|tenant| tenant == self.tenants.name(number));
            let mut next = self.tenants[number].order.oldest().filter(|_| wanted);
            while let Some(slot) = next {
                next = Recency::<0>::newer_than(&self.table, slot);
                if model.is_none_or(|model| model == self.scopes.name(self.table[slot].scope).model) {
                    self.remove(slot);
                }
            }
        }
    }

    fn insert(&mut self, key: Key, name: ScopeName, tokens: u32, at: u64) -> Slot {
        while self.table.len() >= self.max_entries {
            self.evict(name.tenant, at, |tenant| tenant.entries);
        }
        while self.scopes.len() >= self.max_scopes && self.scopes.find(&name).is_none() {
            self.evict(name.tenant, at, |tenant| tenant.scopes);
        }
        let model = self.models.find_or_add(name.model, Model::default);
        let tenant = self.tenants.find_or_add(name.tenant, Tenant::default);
        let scope = self.scopes.find_or_add(name, || Scope { model, tenant, entries: 0 });
        self.models[model].tokens += u64::from(tokens);
        self.tenants[tenant].scopes += u32::from(self.scopes[scope].entries == 0);
        self.tenants[tenant].entries += 1;
        self.scopes[scope].entries += 1;
        self.table.insert(key, scope, tokens)
    }

    /// Removes an expired entry, or else the oldest of the tenant with the largest `holding`. Sampling keeps it O(1): a
    /// tenant that fills the index is the one that needs the room, so it is always among those compared.
    fn evict(&mut self, asking: Key, at: u64, holding: fn(&Tenant) -> u32) {
        let mut compared = [self.largest; SAMPLED_TENANTS + 2];
        compared[0] = self.tenants.find(&asking).unwrap_or(self.largest);
        for number in &mut compared[2..] {
            self.hand = (self.hand + 1) % self.tenants.numbers_given();
            *number = self.hand;
        }
        let ranked = compared.into_iter().filter_map(|number| {
            let oldest = self.tenants[number].order.oldest()?;
            let expires = self.table[oldest].expires;
            Some((expires <= at, holding(&self.tenants[number]), Reverse(expires), number, oldest))
        });
        if let Some((expired, _, _, number, oldest)) = ranked.max() {
            if !expired {
                self.largest = number;
            }
            self.remove(oldest);
        }
    }

    fn unlink(&mut self, slot: Slot) -> Slot {
        let Scope { model, tenant, .. } = self.scopes[self.table[slot].scope];
        self.tenants[tenant].order.unlink(&mut self.table, slot);
        self.models[model].order.unlink(&mut self.table, slot);
        slot
    }

    fn remove(&mut self, slot: Slot) {
        let entry = self.table[slot];
        let Scope { model, tenant, .. } = self.scopes[entry.scope];
        self.unlink(slot);
        self.table.remove(slot);
        self.models[model].tokens -= u64::from(entry.tokens);
        self.tenants[tenant].entries -= 1;
        self.scopes[entry.scope].entries -= 1;
        if self.scopes[entry.scope].entries == 0 {
            self.scopes.remove(entry.scope);
            self.tenants[tenant].scopes -= 1;
        }
        if self.tenants[tenant].entries == 0 {
            self.tenants.remove(tenant);
        }
        if self.models[model].order.oldest().is_none() {
            self.models.remove(model);
        }
    }
}

/// Names are held as digests, so that a long one takes no more room.
fn digest(name: &str) -> Key {
    blake3::hash(name.as_bytes()).into()
}

/// The length of the leading run for which `holds`, given that it holds for no key after that run.
///
/// The usual answers are tried first: all, as for a repeat; all but the last, as for a follow-up; and none.
fn run_length(keys: &[RawKey], holds: &dyn Fn(&RawKey) -> bool) -> usize {
    match keys {
        [.., last] if holds(last) => keys.len(),
        [.., before_last, _] if holds(before_last) => keys.len() - 1,
        [first, middle @ .., _, _] if holds(first) => 1 + middle.partition_point(holds),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chain(name: &str, length: usize) -> Vec<RawKey> {
        (0..length).map(|block| digest(&format!("{name} {block}")).0).collect()
    }

    fn commit<'a>(tenant: &'a str, keys: &'a [RawKey], at: u64) -> Commit<'a> {
        Commit { model: "m", tenant, keys, ttl_seconds: &[10], tokens: &[4], at, capacity_tokens: None }
    }

    fn depth(index: &PrefixIndex, keys: &[RawKey]) -> usize {
        index.lookup(keys, Rule::Run, 0).depth
    }

    #[test]
    fn a_run_of_every_length_is_found() {
        let keys = chain("a", 40);
        for stored in 0..=keys.len() {
            let mut index = PrefixIndex::new(1 << 20);
            index.commit(&commit("t", &keys[..stored], 0));
            for asked in 0..=keys.len() {
                assert_eq!(depth(&index, &keys[..asked]), asked.min(stored));
            }
        }
    }

    #[test]
    fn a_run_is_found_in_an_index_of_several_chunks() {
        let (keys, mut index) = (chain("a", 1_200_000), PrefixIndex::new(1 << 27));
        index.commit(&commit("t", &keys[..1_100_001], 0));
        index.commit(&commit("t", &keys[..333_333], 5000));
        let found = index.lookup(&keys, Rule::Run, 10_000);
        assert_eq!(found, Match { depth: 333_333, ttl_seconds: 10, stored_depth: 1_100_001 });
    }

    #[test]
    fn a_hit_renews_only_what_it_covers() {
        let (keys, mut index) = (chain("a", 5), PrefixIndex::new(1 << 20));
        index.commit(&commit("t", &keys, 0));
        index.commit(&commit("t", &keys[..2], 5000));
        assert_eq!(index.lookup(&keys, Rule::Run, 9999).depth, 5);
        assert_eq!(index.lookup(&keys, Rule::Run, 10_000), Match { depth: 2, ttl_seconds: 10, stored_depth: 5 });
        assert_eq!(index.lookup(&keys, Rule::Run, 15_000).depth, 0);
    }

    #[test]
    fn a_tail_is_evicted_before_its_head() {
        let (old, new, mut index) = (chain("old", 5), chain("new", 3), PrefixIndex::new(1 << 20));
        index.commit(&commit("t", &old, 0));
        index.commit(&Commit { capacity_tokens: Some(20), ..commit("u", &new, 0) });
        assert_eq!((depth(&index, &old), depth(&index, &new)), (2, 3));
    }

    #[test]
    fn memory_stays_within_its_bound_for_any_mix_of_tenants() {
        let mut index = PrefixIndex::new(1 << 16);
        for tenant in 0..5000 {
            let keys = chain(&tenant.to_string(), if tenant % 1000 == 0 { 3000 } else { 1 + tenant % 3 });
            index.commit(&commit(&tenant.to_string(), &keys, 0));
            assert!(index.bytes() <= 1 << 16);
            assert!(depth(&index, &keys) >= keys.len().min(index.max_entries / 4));
        }
    }

    #[test]
    fn a_flood_of_entries_or_of_models_evicts_only_its_own_tenant() {
        let (quiet, mut index) = (chain("quiet", 20), PrefixIndex::new(1 << 16));
        index.commit(&commit("quiet", &quiet, 0));
        for round in 0..500 {
            let name = round.to_string();
            index.commit(&commit("loud", &chain(&name, 100), 1));
            index.commit(&Commit { model: &name, ..commit("loud", &chain(&format!("model {name}"), 1), 1) });
        }
        for name in (500..1000).map(|round| round.to_string()) {
            index.commit(&Commit { model: &name, ..commit("loud", &chain(&name, 1), 1) });
        }
        assert_eq!(depth(&index, &quiet), 20);
    }

    #[test]
    fn expired_entries_go_before_the_largest_holders() {
        let mut index = PrefixIndex::new(1 << 16);
        let (gone, busy) = (chain("gone", 100), chain("busy", index.max_entries));
        index.commit(&commit("gone", &gone, 0));
        index.commit(&commit("busy", &busy, 20_000));
        assert_eq!(depth(&index, &busy), busy.len());
    }

    #[test]
    fn clearing_a_tenant_spares_the_others() {
        let (a, b, mut index) = (chain("a", 3), chain("b", 3), PrefixIndex::new(1 << 20));
        index.commit(&commit("a", &a, 0));
        index.commit(&commit("b", &b, 0));
        index.clear(Some("other"), Some("b"));
        index.clear(None, Some("a"));
        assert_eq!((depth(&index, &a), depth(&index, &b), index.entries()), (0, 3, 3));
    }

    #[test]
    fn an_entry_takes_at_most_64_bytes() {
        const { assert!(Table::BYTES_PER_ENTRY <= 64) };
    }
}
