//go:build guests

package guests

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/stretchr/testify/require"
)

var base64URL = base64.RawURLEncoding.EncodeToString

// issuer is as much of an OpenID Connect provider as an API server reads: its discovery document and its key.
type issuer struct {
	lab *lab
	url string
	key *rsa.PrivateKey
}

func (l *lab) newIssuer(url string) *issuer {
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	require.NoError(l, err)
	return &issuer{lab: l, url: url, key: key}
}

func (i *issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	switch r.URL.Path {
	case "/.well-known/openid-configuration":
		_, _ = fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": %q}`, i.url, i.url+"/keys")
	case "/keys":
		// AQAB is 65537, the exponent of every key that Go makes.
		_, _ = fmt.Fprintf(w, `{"keys": [{"kty": "RSA", "alg": "RS256", "e": "AQAB", "n": %q}]}`, base64URL(i.key.N.Bytes()))
	default:
		http.NotFound(w, r)
	}
}

// claims are those of an ID token. Tenant is one that a plan can require.
type claims struct {
	Issuer   string   `json:"iss"`
	Expiry   int64    `json:"exp"`
	Audience string   `json:"aud"`
	Subject  string   `json:"sub"`
	Groups   []string `json:"groups"`
	Tenant   string   `json:"tenant"`
}

// token returns a signed ID token that is good for an hour.
func (i *issuer) token(c claims) string {
	c.Issuer = i.url
	c.Expiry = time.Now().Add(time.Hour).Unix()
	payload, err := json.Marshal(c)
	require.NoError(i.lab, err)
	signed := base64URL([]byte(`{"alg":"RS256"}`)) + "." + base64URL(payload)
	hash := sha256.Sum256([]byte(signed))
	signature, err := rsa.SignPKCS1v15(nil, i.key, crypto.SHA256, hash[:])
	require.NoError(i.lab, err)
	return signed + "." + base64URL(signature)
}
