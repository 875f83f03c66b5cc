//! Writes and reads an enum as its variant's fields alone. The variant is the event's type.

use std::marker::PhantomData;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeSeed, EnumAccess, IntoDeserializer, VariantAccess, Visitor},
    ser::{self, Impossible, SerializeStruct, SerializeStructVariant},
};

use super::NoFields;

const NOT_DERIVED: &str = "an enum of events must derive Serialize and Deserialize";

/// Serializes an enum without its variant's name.
pub(super) struct FieldsOf<'a, E>(pub &'a E);

impl<E: Serialize> Serialize for FieldsOf<'_, E> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Unnamed(serializer))
    }
}

struct Unnamed<S>(S);

macro_rules! refuse {
    ($($method:ident $(<$generic:ident>)? ($($argument:ty),*) -> $answer:ty;)*) => {$(
        fn $method $(<$generic: Serialize + ?Sized>)? (self, $(_: $argument),*) -> Result<$answer, S::Error> {
            Err(ser::Error::custom(NOT_DERIVED))
        }
    )*};
}

impl<S: Serializer> Serializer for Unnamed<S> {
    type Ok = S::Ok;
    type Error = S::Error;
    type SerializeSeq = Impossible<S::Ok, S::Error>;
    type SerializeTuple = Self::SerializeSeq;
    type SerializeTupleStruct = Self::SerializeSeq;
    type SerializeTupleVariant = Self::SerializeSeq;
    type SerializeMap = Self::SerializeSeq;
    type SerializeStruct = Self::SerializeSeq;
    type SerializeStructVariant = Unnamed<S::SerializeStruct>;

    fn serialize_unit_variant(self, _: &str, _: u32, _: &str) -> Result<S::Ok, S::Error> {
        NoFields {}.serialize(self.0)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        _: &str,
        value: &T,
    ) -> Result<S::Ok, S::Error> {
        value.serialize(self.0)
    }

    fn serialize_struct_variant(
        self,
        _: &str,
        _: u32,
        variant: &'static str,
        length: usize,
    ) -> Result<Self::SerializeStructVariant, S::Error> {
        self.0.serialize_struct(variant, length).map(Unnamed)
    }

    refuse! {
        serialize_bool(bool) -> S::Ok; serialize_char(char) -> S::Ok;
        serialize_i8(i8) -> S::Ok; serialize_i16(i16) -> S::Ok;
        serialize_i32(i32) -> S::Ok; serialize_i64(i64) -> S::Ok;
        serialize_u8(u8) -> S::Ok; serialize_u16(u16) -> S::Ok;
        serialize_u32(u32) -> S::Ok; serialize_u64(u64) -> S::Ok;
        serialize_f32(f32) -> S::Ok; serialize_f64(f64) -> S::Ok;
        serialize_str(&str) -> S::Ok; serialize_bytes(&[u8]) -> S::Ok;
        serialize_none() -> S::Ok; serialize_some<T>(&T) -> S::Ok;
        serialize_unit() -> S::Ok; serialize_unit_struct(&str) -> S::Ok;
        serialize_newtype_struct<T>(&str, &T) -> S::Ok;
        serialize_seq(Option<usize>) -> Self::SerializeSeq;
        serialize_tuple(usize) -> Self::SerializeSeq;
        serialize_tuple_struct(&str, usize) -> Self::SerializeSeq;
        serialize_tuple_variant(&str, u32, &str, usize) -> Self::SerializeSeq;
        serialize_map(Option<usize>) -> Self::SerializeSeq;
        serialize_struct(&str, usize) -> Self::SerializeSeq;
    }
}

impl<S: SerializeStruct> SerializeStructVariant for Unnamed<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    #[inline]
    fn serialize_field<T: Serialize + ?Sized>(
        &mut self,
        name: &'static str,
        value: &T,
    ) -> Result<(), S::Error> {
        self.0.serialize_field(name, value)
    }

    fn end(self) -> Result<S::Ok, S::Error> {
        self.0.end()
    }
}

/// Deserializes one variant of `E` from its fields. It goes by number, so serde's names are free.
pub(super) struct Variant<E>(usize, PhantomData<E>);

impl<E> Variant<E> {
    pub fn new(index: usize) -> Self {
        Self(index, PhantomData)
    }
}

impl<'de, E: Deserialize<'de>> DeserializeSeed<'de> for Variant<E> {
    type Value = E;

    #[inline]
    fn deserialize<D: Deserializer<'de>>(self, fields: D) -> Result<E, D::Error> {
        E::deserialize(Chosen { index: self.0, fields })
    }
}

struct Chosen<D> {
    index: usize,
    fields: D,
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Chosen<D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, D::Error> {
        Err(de::Error::custom(NOT_DERIVED))
    }

    #[inline]
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        visitor.visit_enum(self)
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'de, D: Deserializer<'de>> EnumAccess<'de> for Chosen<D> {
    type Error = D::Error;
    type Variant = Self;

    #[inline]
    fn variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<(S::Value, Self), D::Error> {
        seed.deserialize(self.index.into_deserializer()).map(|variant| (variant, self))
    }
}

impl<'de, D: Deserializer<'de>> VariantAccess<'de> for Chosen<D> {
    type Error = D::Error;

    fn unit_variant(self) -> Result<(), D::Error> {
        Option::<NoFields>::deserialize(self.fields).map(drop)
    }

    #[inline]
    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, D::Error> {
        seed.deserialize(self.fields)
    }

    fn tuple_variant<V: Visitor<'de>>(self, _: usize, _: V) -> Result<V::Value, D::Error> {
        Err(de::Error::custom(NOT_DERIVED))
    }

    #[inline]
    fn struct_variant<V: Visitor<'de>>(
        self,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, D::Error> {
        self.fields.deserialize_struct("", names, visitor)
    }
}
