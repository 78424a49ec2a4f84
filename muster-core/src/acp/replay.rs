//! For replaying the recordings of an agent that speaks ACP.

use std::marker::PhantomData;

use super::Dialect;
use super::decoder::{AcpDecoder, Input};
use crate::runtime::{AgentEvent, Decoder, Situation};

/// The decoder with one dialect.
pub(crate) struct Speaking<D>(AcpDecoder, PhantomData<D>);

impl<D: Dialect + Default + 'static> Default for Speaking<D> {
    fn default() -> Self {
        Self(AcpDecoder::new(Box::<D>::default()), PhantomData)
    }
}

impl<D> Decoder for Speaking<D> {
    type Input = Input;

    fn decode(&mut self, input: Input, situation: Situation, events: &mut Vec<AgentEvent>) {
        self.0.decode(input, situation, events);
    }
}
