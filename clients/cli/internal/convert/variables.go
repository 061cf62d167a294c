package convert

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// variables stands a plain word in for each of clusterctl's ${...}, which YAML would misread in many places.
// The same variable gets the same word, so values can still be compared.
type variables struct {
	texts []string
	words map[string]string
}

var standIn = regexp.MustCompile(`zlathe(\d+)z`)

func hasVariable(text string) bool { return standIn.MatchString(text) }

func (v *variables) word(text string) string {
	if v.words[text] == "" {
		if v.words == nil {
			v.words = map[string]string{}
		}
		v.words[text], v.texts = fmt.Sprintf("zlathe%dz", len(v.texts)), append(v.texts, text)
	}
	return v.words[text]
}

// variable allows one level of nesting, as in ${A:=${B}}. Text that looks like a stand-in gets one too.
var variable = regexp.MustCompile(`\$\{(?:[^{}\n]|\{[^{}\n]*\})*\}|` + standIn.String())

func (v *variables) hide(text string) string { return variable.ReplaceAllStringFunc(text, v.word) }

func (v *variables) restore(text string) string {
	return standIn.ReplaceAllStringFunc(text, func(word string) string {
		if i, err := strconv.Atoi(strings.Trim(word, "zlathe")); err == nil && i < len(v.texts) {
			return v.texts[i]
		}
		return word
	})
}

var quotedDefault = regexp.MustCompile(`([=-])["']([^"']*)["']\}$`)

// unquoted takes the quotes off a variable's default, which would make a number text.
func (v *variables) unquoted(word string) string {
	return v.hide(quotedDefault.ReplaceAllString(v.restore(word), "$1$2}"))
}
