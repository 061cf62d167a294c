package protofile

import (
	"bytes"
	"encoding/json"
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/cluster-api-lathe/lathe/internal/yamllimit"
)

// parseJSON turns valid JSON into YAML nodes. The YAML parser would refuse some JSON, such as an escaped
// emoji, and take U+0085 in a string for a line break.
func parseJSON(text []byte) ([]*yaml.Node, *problem) {
	p := jsonParser{text: text, tokens: json.NewDecoder(bytes.NewReader(text)), line: 1}
	p.tokens.UseNumber()
	root, bad := p.value(0)
	if bad != nil || isNull(root) {
		return nil, bad
	}
	return []*yaml.Node{root}, nil
}

type jsonParser struct {
	text   []byte
	tokens *json.Decoder
	offset int64
	line   int
	nodes  int
}

func (p *jsonParser) next() (json.Token, *problem) {
	token, err := p.tokens.Token()
	end := p.tokens.InputOffset()
	p.line += bytes.Count(p.text[p.offset:end], []byte("\n"))
	p.offset = end
	if err != nil {
		return nil, &problem{line: p.line, text: "not valid JSON"}
	}
	return token, nil
}

func (p *jsonParser) value(depth int) (*yaml.Node, *problem) {
	p.nodes++
	if p.nodes > yamllimit.MaxNodes {
		return nil, overLimit(yamllimit.TooManyNodes(yamllimit.MaxNodes))
	}
	if depth > yamllimit.MaxDepth {
		return nil, overLimit(yamllimit.TooDeep(p.line))
	}
	token, bad := p.next()
	if bad != nil {
		return nil, bad
	}
	node := &yaml.Node{Kind: yaml.ScalarNode, Line: p.line}
	switch token := token.(type) {
	case json.Delim:
		node.Kind = yaml.SequenceNode
		if token == '{' {
			node.Kind = yaml.MappingNode
		}
		return node, p.children(node, depth)
	case string:
		node.Value = token
		node.Style = yaml.DoubleQuotedStyle
	case nil:
		node.Value = "null"
		node.Tag = "!!null"
		node.Style = yaml.TaggedStyle
	default:
		node.Value = fmt.Sprint(token)
	}
	return node, nil
}

func (p *jsonParser) children(node *yaml.Node, depth int) *problem {
	for p.tokens.More() {
		child, bad := p.value(depth + 1)
		if bad != nil {
			return bad
		}
		node.Content = append(node.Content, child)
	}
	_, bad := p.next()
	return bad
}
