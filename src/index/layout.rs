//! What the places of many rows have in common. No I/O.

use serde::{Deserialize, Serialize};

use super::fields::Fields;
use super::refresh::KeyRows;
use super::row::{TableTag, join_id, split_id};
use crate::record::scan::is_same;
use crate::spec::DataType;

pub(super) type LayoutId = u32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Layout {
    pub table: TableTag,
    pub role: Role,
    pub data_type: DataType,
    pub key: KeyPattern,
    /// `None` if each place lists its own, or the role has none.
    pub fields: Option<Fields>,
    pub ownership: Ownership,
    pub expires: bool,
}

/// What a row does with a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Role {
    Replaces,
    Merges,
    Member,
    /// It is a member of the object at this path of the document.
    Nested(Vec<String>),
    /// It has looked the key up, or refers to the parent row that the key stands for.
    Reads,
    /// It was rejected because the key is another row's.
    Waits,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ownership {
    /// A default key, which no other row may have as its default key.
    Exclusive,
    /// The key is made of the whole primary key, and goes with its last owner.
    Owner,
    /// The key goes with the row if nothing else writes such keys.
    Contributor,
    /// The output says `remove_fields`.
    FieldsOnly,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum KeyPattern {
    /// The fixed texts around the columns of the row's ID. The key and the ID give each other, so neither direction is stored.
    OfId {
        pieces: Vec<String>,
        is_numeric: bool,
    },
    Prefixed(String),
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

impl Role {
    pub fn writes(&self) -> bool {
        !matches!(self, Role::Reads | Role::Waits)
    }

    pub fn is_among(&self, rows: KeyRows) -> bool {
        match rows {
            KeyRows::Writers => self.writes(),
            KeyRows::Mergers => self.writes() && *self != Role::Replaces,
            KeyRows::Dependents => !self.writes(),
        }
    }

    pub fn has_member(&self) -> bool {
        matches!(self, Role::Member | Role::Nested(_))
    }

    pub fn has_fields(&self) -> bool {
        matches!(self, Role::Merges | Role::Nested(_))
    }

    /// Returns whether two rows with these roles, one key and one member write to the same part of the key.
    pub fn competes_with(&self, other: &Role) -> bool {
        self.writes() && other.writes() && (self == other || !self.has_member() && !other.has_member())
    }
}

impl Layout {
    pub fn is_owner(&self) -> bool {
        matches!(self.ownership, Ownership::Exclusive | Ownership::Owner)
            && self.role.writes()
            && !self.role.has_member()
    }

    /// Returns whether it matters which of the rows at one place wrote last.
    pub fn has_content(&self) -> bool {
        self.role.writes() && self.data_type != DataType::Set
    }

    pub fn has_versions(&self) -> bool {
        self.has_content() && !self.key.is_of_id()
    }
}

impl KeyPattern {
    /// Finds the ID's columns in the key, in their order and between separators.
    pub fn learn(key: &str, id: &str, columns: usize) -> Option<KeyPattern> {
        let (mut rest, mut pieces) = (key, Vec::new());
        for column in split_id(id, columns).into_iter().rev() {
            let is_apart = |letter: Option<char>| letter.is_none_or(|letter| !letter.is_alphanumeric());
            let stands_alone = |at: &usize| {
                is_apart(rest[..*at].chars().next_back()) && is_apart(rest[at + column.len()..].chars().next())
            };
            let at = rest.rmatch_indices(column).map(|(at, _)| at).find(stands_alone).filter(|_| !column.is_empty())?;
            pieces.push(rest[at + column.len()..].to_owned());
            rest = &rest[..at];
        }
        pieces.push(rest.to_owned());
        pieces.reverse();
        Some(KeyPattern::OfId { pieces, is_numeric: is_number(id) }).filter(|pattern| pattern.fits(key, id))
    }

    pub fn prefix(&self) -> &str {
        match self {
            KeyPattern::OfId { pieces, .. } => pieces.first().map_or("", String::as_str),
            KeyPattern::Prefixed(prefix) => prefix,
        }
    }

    pub fn is_of_id(&self) -> bool {
        matches!(self, KeyPattern::OfId { .. })
    }

    /// Returns whether this row's key can be stored with this pattern.
    pub fn fits(&self, key: &str, id: &str) -> bool {
        if self.is_of_id() { self.id_in(key).is_some_and(|found| found == id) } else { key.starts_with(self.prefix()) }
    }

    pub fn id_in<'k>(&self, key: &'k str) -> Option<std::borrow::Cow<'k, str>> {
        let KeyPattern::OfId { pieces, is_numeric } = self else { return None };
        let [first, between @ .., last] = pieces.as_slice() else { return None };
        let (start, rest) = key.split_at_checked(first.len())?;
        let (mut rest, end) = rest.split_at_checked(rest.len().checked_sub(last.len())?)?;
        // Not `strip_suffix`, whose `memcmp` is very slow on the usual empty string.
        if !is_same(start.as_bytes(), first.as_bytes()) || !is_same(end.as_bytes(), last.as_bytes()) {
            return None;
        }
        let mut columns = Vec::new();
        if between.is_empty() {
            return (is_number(rest) == *is_numeric).then_some(rest.into());
        }
        for separator in between {
            let (column, later) = rest.split_once(separator.as_str())?;
            columns.push(column);
            rest = later;
        }
        Some(join_id(columns.into_iter().chain([rest]).collect::<Vec<_>>().into_iter()).into())
    }

    /// `stored` is what follows the prefix, for a pattern that is not made of the ID.
    pub fn key_of(&self, id: &str, stored: &str) -> String {
        let KeyPattern::OfId { pieces, .. } = self else { return [self.prefix(), stored].concat() };
        let columns = split_id(id, pieces.len().saturating_sub(1)).into_iter().chain([""]);
        pieces.iter().zip(columns).flat_map(|(piece, column)| [piece.as_str(), column]).collect()
    }

    /// Returns false only if no key fits both.
    pub fn may_overlap(&self, other: &KeyPattern) -> bool {
        let (short, long) = if self.prefix().len() <= other.prefix().len() { (self, other) } else { (other, self) };
        let Some(rest) = long.prefix().strip_prefix(short.prefix()) else { return false };
        match (short, long) {
            (KeyPattern::OfId { is_numeric: true, .. }, _)
                if rest.starts_with(|letter: char| !letter.is_ascii_digit()) =>
            {
                false
            }
            (KeyPattern::OfId { is_numeric: true, .. }, KeyPattern::OfId { is_numeric: true, .. })
                if rest.is_empty() =>
            {
                short == long
            }
            _ => true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_and_its_id_give_each_other() {
        for seed in 0..5000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text =
                || (0..random.usize(..4)).map(|_| [':', '1', 'a', 'é'][random.usize(..4)]).collect::<String>();
            let columns: Vec<_> = (0..1 + seed % 3).map(|_| text()).collect();
            let (id, key) =
                (join_id(columns.iter().map(String::as_str)), format!("{}:{}:{}", text(), columns.join(":"), text()));
            assert_eq!(split_id(&id, columns.len()), columns);
            if let Some(pattern) = KeyPattern::learn(&key, &id, columns.len()) {
                assert_eq!((pattern.key_of(&id, ""), pattern.id_in(&key).unwrap()), (key.clone(), id.into()));
                assert!(
                    key.char_indices().all(|(at, _)| pattern.may_overlap(&KeyPattern::Prefixed(key[..at].to_owned())))
                );
            }
        }
    }

    #[test]
    fn numeric_keys_do_not_overlap_with_longer_forms() {
        let [user, note] = ["user:7", "user:7:note"].map(|key| KeyPattern::learn(key, "7", 1).unwrap());
        assert!(user.may_overlap(&user) && user.may_overlap(&KeyPattern::Prefixed("user:".into())));
        assert!(!user.may_overlap(&note) && !user.may_overlap(&KeyPattern::Prefixed("user:email:".into())));
    }
}
