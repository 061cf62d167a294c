package convert

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// variables replaces each of clusterctl's ${...} with a plain token before parsing, because YAML would misread them in
// many places. The same variable always gets the same token, so values can still be compared.
type variables struct {
	texts  []string
	tokens map[string]string
}

var tokenPattern = regexp.MustCompile(`zlathe(\d+)z`)

func hasVariable(text string) bool { return tokenPattern.MatchString(text) }

func (v *variables) token(text string) string {
	if v.tokens[text] == "" {
		if v.tokens == nil {
			v.tokens = map[string]string{}
		}
		v.tokens[text] = fmt.Sprintf("zlathe%dz", len(v.texts))
		v.texts = append(v.texts, text)
	}
	return v.tokens[text]
}

// variable matches a variable, with one level of nesting as in ${A:=${B}}. Text that looks like a token is masked too.
var variable = regexp.MustCompile(`\$\{(?:[^{}\n]|\{[^{}\n]*\})*\}|` + tokenPattern.String())

func (v *variables) mask(text string) string { return variable.ReplaceAllStringFunc(text, v.token) }

func (v *variables) unmask(text string) string {
	return tokenPattern.ReplaceAllStringFunc(text, func(word string) string {
		if i, err := strconv.Atoi(strings.Trim(word, "zlathe")); err == nil && i < len(v.texts) {
			return v.texts[i]
		}
		return word
	})
}

var quotedDefault = regexp.MustCompile(`([=-])["']([^"']*)["']\}$`)

// unquoted removes the quotes around a variable's default, which would turn a number into a string.
func (v *variables) unquoted(word string) string {
	return v.mask(quotedDefault.ReplaceAllString(v.unmask(word), "$1$2}"))
}
