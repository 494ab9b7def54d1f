package site

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"net/netip"
)

// message is a query for the addresses of peers or, with a signature, a peer's reply. A reply signs the query's
// random nonce. So only the node itself can state its address, a recorded reply is useless later, and no clock is
// needed.
type message struct {
	Node      string     `json:"node"`
	Address   netip.Addr `json:"address"`
	Nonce     string     `json:"nonce"`
	Signature []byte     `json:"signature,omitempty"`
}

func (m message) signedText() []byte {
	return fmt.Appendf(nil, "yurtadm.io/gossip/v1/address %q %s %q", m.Node, m.Address, m.Nonce)
}

func (m message) signed(key ed25519.PrivateKey) message {
	m.Signature = ed25519.Sign(key, m.signedText())
	return m
}

// codec encrypts and authenticates messages, because a broadcast does not pass through memberlist, the gossip
// library, which encrypts its own packets.
type codec struct{ aead cipher.AEAD }

func newCodec(siteKey []byte) (codec, error) {
	block, err := aes.NewCipher(deriveKey(siteKey, "discovery"))
	if err != nil {
		return codec{}, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	return codec{aead}, err
}

func (c codec) seal(m message) []byte {
	text, _ := json.Marshal(m) // Every value of the type can be encoded.
	return c.aead.Seal(nil, nil, text, nil)
}

func (c codec) open(packet []byte) (m message, ok bool) {
	text, err := c.aead.Open(nil, nil, packet, nil)
	ok = err == nil && json.Unmarshal(text, &m) == nil
	return m, ok
}
