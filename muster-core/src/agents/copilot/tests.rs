use crate::acp::replay::Speaking;
use crate::runtime::replay::replay_tests;

type Decoder = Speaking<super::dialect::Copilot>;

replay_tests!(Decoder, Decoder);
