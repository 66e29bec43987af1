package vm

// MarkMCP records, together with the edit, that an MCP client made the VM.
func (e *Edit) MarkMCP() { e.def.MCP = true }
