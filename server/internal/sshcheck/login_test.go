package sshcheck

import (
	"bytes"
	"encoding/base64"
	"io"
	"mime"
	"mime/multipart"
	"net/mail"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/cluster-api-lathe/lathe/internal/testutil/guesttest"
)

// firstPart reads a message with Go's own MIME parser.
func firstPart(t require.TestingT, data []byte) []byte {
	message, err := mail.ReadMessage(bytes.NewReader(data))
	require.NoError(t, err)
	_, parameters, err := mime.ParseMediaType(message.Header.Get("Content-Type"))
	require.NoError(t, err)
	part, err := multipart.NewReader(message.Body, parameters["boundary"]).NextRawPart()
	require.NoError(t, err)
	var content io.Reader = part
	if part.Header.Get("Content-Transfer-Encoding") == "base64" {
		content = base64.NewDecoder(base64.StdEncoding, part)
	}
	read, err := io.ReadAll(content)
	require.NoError(t, err)
	return read
}

func TestAnyDataSurvivesTheLogin(t *testing.T) {
	key, _ := guesttest.NewKey(t)
	pieces := rapid.OneOf(rapid.String(), rapid.SampledFrom([]string{"\n", "\r\n", "\n--", "\n\n", "Content-Type: text/plain\n", "\xff", "%s", "users: []\n"}))
	rapid.Check(t, func(t *rapid.T) {
		data := []byte(rapid.SampledFrom(headers).Draw(t, "header") + "\n")
		for _, piece := range rapid.SliceOf(pieces).Draw(t, "content") {
			data = append(data, piece...)
		}
		merged, err := AddLogin(data, key.PublicKey())
		require.NoError(t, err)
		require.Equal(t, data, firstPart(t, merged))
		again, err := AddLogin(merged, key.PublicKey())
		require.NoError(t, err)
		require.Equal(t, merged, again)
	})
}
