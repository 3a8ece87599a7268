use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use bumpalo::collections::Vec as ArenaVec;

use super::{Arena, Value};

pub type Member<'a> = (&'a str, Value<'a>);

/// Up to this many members, comparing names in pairs is quicker than hashing them.
const FEW_MEMBERS: usize = 48;

/// Members with distinct names, in order. An edit makes a new list of members and shares their values.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Object<'a> {
    members: &'a [Member<'a>],
    merging: Merging,
}

/// A whole word, since a [`Value`] keeps its tag in it, and one with a byte for a tag is slow to copy.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(usize)]
enum Merging {
    #[default]
    ByMember,
    Whole,
}

impl<'a> Object<'a> {
    /// The caller knows that the names are distinct.
    pub fn new(members: &'a [Member<'a>]) -> Self {
        Object { members, merging: Merging::ByMember }
    }

    /// The caller knows that the names are distinct.
    pub fn collect(members: impl IntoIterator<Item = Member<'a>>, arena: &'a Arena) -> Self {
        Object::new(ArenaVec::from_iter_in(members, arena).into_bump_slice())
    }

    /// A name that repeats keeps its first place and takes its last value.
    pub fn with_last_values(members: &[Member<'a>], arena: &'a Arena) -> Self {
        let mut distinct: ArenaVec<Member> = ArenaVec::with_capacity_in(members.len(), arena);
        let mut places = (members.len() > FEW_MEMBERS).then(HashMap::new);
        for &(name, value) in members {
            let place = match &mut places {
                Some(places) => Some(*places.entry(name).or_insert(distinct.len())),
                None => distinct.iter().position(|(other, _)| is_same(other, name)),
            };
            match place.and_then(|place| distinct.get_mut(place)) {
                Some(member) => member.1 = value,
                None => distinct.push((name, value)),
            }
        }
        Object::new(distinct.into_bump_slice())
    }

    /// Marks this as the content of one column, which a merge replaces instead of merging into.
    pub fn into_whole(self) -> Self {
        Object { merging: Merging::Whole, ..self }
    }

    pub fn is_whole(self) -> bool {
        self.merging == Merging::Whole
    }

    pub fn members(self) -> &'a [Member<'a>] {
        self.members
    }

    pub fn iter(self) -> impl ExactSizeIterator<Item = Member<'a>> + Clone {
        self.members.iter().copied()
    }

    pub fn names(self) -> impl ExactSizeIterator<Item = &'a str> {
        self.iter().map(|(name, _)| name)
    }

    /// Whether both have the same names in the same order.
    #[inline]
    pub fn is_named_like(self, other: Object) -> bool {
        self.len() == other.len() && self.names().zip(other.names()).all(|(own, other)| is_same(own, other))
    }

    pub fn values(self) -> impl ExactSizeIterator<Item = Value<'a>> {
        self.iter().map(|(_, value)| value)
    }

    pub fn len(self) -> usize {
        self.members.len()
    }

    pub fn is_empty(self) -> bool {
        self.members.is_empty()
    }

    #[inline]
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.members.iter().find(|(other, _)| is_same(other, name)).map(|(_, value)| *value)
    }

    /// With `any_case`, the first whose name differs only in case will do, if none has exactly this one.
    pub fn find(self, name: &str, any_case: bool) -> Option<&'a Value<'a>> {
        let exact = self.members.iter().find(|(other, _)| is_same(other, name));
        let alike = || self.members.iter().find(|(other, _)| any_case && super::same_but_for_case(other, name));
        exact.or_else(alike).map(|(_, value)| value)
    }

    /// Looks first at the index in `hint`, and leaves there the one at which it has found the name.
    #[inline]
    pub fn find_with_hint(self, name: &str, hint: &AtomicUsize) -> Option<&'a Value<'a>> {
        let is_it = |(other, _): &Member| is_same(other, name);
        let search = || {
            let index = self.members.iter().position(is_it)?;
            hint.store(index, Ordering::Relaxed);
            self.members.get(index)
        };
        let hinted = self.members.get(hint.load(Ordering::Relaxed)).filter(|member| is_it(member));
        hinted.or_else(search).map(|(_, value)| value)
    }

    /// Sets a member in its place, or last if it is new.
    pub fn with(self, name: &'a str, value: Value<'a>, arena: &'a Arena) -> Self {
        let mut members = ArenaVec::with_capacity_in(self.len() + 1, arena);
        members.extend_from_slice_copy(self.members);
        match members.iter_mut().find(|(other, _)| is_same(other, name)) {
            Some(member) => member.1 = value,
            None => members.push((name, value)),
        }
        Object { members: members.into_bump_slice(), ..self }
    }

    pub fn without(self, name: &str, arena: &'a Arena) -> Self {
        self.filter_map(arena, |other, value| (other != name).then_some(value))
    }

    /// Keeps the members for which `convert` gives a value.
    pub fn filter_map(
        self,
        arena: &'a Arena,
        mut convert: impl FnMut(&'a str, Value<'a>) -> Option<Value<'a>>,
    ) -> Self {
        let mut members = ArenaVec::with_capacity_in(self.len(), arena);
        members.extend(self.iter().filter_map(|(name, value)| Some((name, convert(name, value)?))));
        Object { members: members.into_bump_slice(), ..self }
    }
}

#[inline(always)]
fn is_same(a: &str, b: &str) -> bool {
    super::scan::is_same(a.as_bytes(), b.as_bytes())
}
