"""The worker behind `gunwale parity --torch`. src/parity/protocol.hpp defines what it speaks."""
