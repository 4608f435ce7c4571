//! A SQLite file in the state folder. The server's are small and seldom written, so requests use
//! them without a thread in between.

use std::path::Path;
use std::sync::Mutex;

use caged_common::lock;
use rusqlite::{Connection, Params, Row, Transaction, TransactionBehavior};

use crate::Error;

pub struct Database(Mutex<Connection>);

impl Database {
    pub fn open(home: &Path, name: &str, migrations: &[&str]) -> Result<Self, Error> {
        Ok(Self(caged_common::connect(home, name, migrations)?.into()))
    }

    /// Returns how many rows changed.
    pub fn execute(&self, sql: &str, values: impl Params) -> rusqlite::Result<usize> {
        lock(&self.0).prepare_cached(sql)?.execute(values)
    }

    pub fn select<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>, Error> {
        let connection = lock(&self.0);
        let mut statement = connection.prepare_cached(sql)?;
        Ok(statement.query_map(values, read).and_then(Iterator::collect)?)
    }

    /// All of `work` is stored, or none of it.
    pub fn transact<T>(
        &self,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut connection = lock(&self.0);
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let result = work(&transaction)?;
        transaction.commit()?;
        Ok(result)
    }
}

/// Gives each variant its name: in text, in JSON and in the database.
macro_rules! stored_by_name {
    ($type:ident $what:literal { $($variant:ident = $name:literal $(| $alias:literal)?),+ }) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $name),+ })
            }
        }

        impl std::str::FromStr for $type {
            type Err = crate::Error;

            fn from_str(name: &str) -> std::result::Result<Self, crate::Error> {
                match name {
                    $($name $(| $alias)? => Ok(Self::$variant),)+
                    _ => Err(crate::Error::Invalid(format!(
                        "there is no {} {name:?}; choose one of {}", $what, [$($name),+].join(", ")
                    ))),
                }
            }
        }

        const _: () = {
            use std::result::Result;

            use rusqlite::types::{Assign, FromSql, FromSqlError, ToSql, ValueRef};
            use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

            impl FromSql for $type {
                fn column_result(value: ValueRef<'_>) -> Result<Self, FromSqlError> {
                    value.as_str()?.parse().map_err(FromSqlError::other)
                }
            }

            impl ToSql for $type {
                fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
                    self.to_string().to_sql(to)
                }
            }

            impl Serialize for $type {
                fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                    to.collect_str(self)
                }
            }

            impl<'de> Deserialize<'de> for $type {
                fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                    String::deserialize(from)?.parse().map_err(de::Error::custom)
                }
            }
        };
    };
}

/// Lets a column hold the type, as JSON.
macro_rules! stored_as_json {
    ($type:ident) => {
        const _: () = {
            use rusqlite::types::{Assign, FromSql, FromSqlError, FromSqlResult, ValueRef};

            impl FromSql for $type {
                fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
                    serde_json::from_str(value.as_str()?).map_err(FromSqlError::other)
                }
            }

            impl rusqlite::ToSql for $type {
                fn to_sql(&self, to: Assign) -> rusqlite::Result<()> {
                    serde_json::json!(self).to_string().to_sql(to)
                }
            }
        };
    };
}

pub(crate) use {stored_as_json, stored_by_name};
