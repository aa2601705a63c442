package main

import (
	"fmt"
	"strings"
)

const modelName = "bench"

// The call that the fake engine generates, and that every response must contain.
const (
	calledTool = "book_delivery"
	arguments  = `{"order_id": "A-1042", "address": {"street": "12 Harbour Road", "city": "Lisbon"}, "speed": "express"}`
)

var tools = strings.Join(strings.Fields(`[
{"type": "function", "function": {"name": "get_order_status", "description": "Look up the status of an order",
	"parameters": {"type": "object", "required": ["order_id"], "properties": {
		"order_id": {"type": "string", "description": "The order's number, such as A-1042"}}}}},
{"type": "function", "function": {"name": "search_products", "description": "Search the catalogue for products",
	"parameters": {"type": "object", "required": ["query"], "properties": {
		"query": {"type": "string", "description": "What to look for"},
		"max_price": {"type": "number", "description": "In euros"},
		"limit": {"type": "integer", "minimum": 1, "maximum": 50}}}}},
{"type": "function", "function": {"name": "book_delivery", "description": "Book the delivery of an order to an address",
	"parameters": {"type": "object", "required": ["order_id", "address"], "properties": {
		"order_id": {"type": "string"},
		"address": {"type": "object", "required": ["street", "city"],
 "properties": {"street": {"type": "string"}, "city": {"type": "string"}}},
		"speed": {"type": "string", "enum": ["standard", "express"]}}}}},
{"type": "function", "function": {"name": "refund_order", "description": "Refund all or part of an order",
	"parameters": {"type": "object", "required": ["order_id", "reason"], "properties": {
		"order_id": {"type": "string"},
		"items": {"type": "array", "items": {"type": "string"}, "description": "Leave this out to refund all"},
		"reason": {"type": "string", "enum": ["damaged", "late", "wrong_item", "other"]}}}}},
{"type": "function", "function": {"name": "send_message", "description": "Send a message to the customer",
	"parameters": {"type": "object", "required": ["text"], "properties": {
		"text": {"type": "string"},
		"urgent": {"type": "boolean"}}}}}]`), " ")

// buildRequestBody returns a request whose user message is unique to requestNumber.
func buildRequestBody(requestNumber int64) []byte {
	return fmt.Appendf(nil, `{"model": %q, "stream": true, "stream_options": {"include_usage": true}, "messages": [`+
		`{"role": "system", "content": "You are the assistant of an online shop. Use the tools to help the customer."}, `+
		`{"role": "user", "content": "This is customer %d. `+
		`Please send order A-1042 to 12 Harbour Road in Lisbon, as fast as you can. My reference is %x."}], `+
		`"tools": %s}`, modelName, requestNumber, uint64(requestNumber)*0x9e3779b97f4a7c15, tools)
}
