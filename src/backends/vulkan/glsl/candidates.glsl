// A max-heap of the best candidates so far, which one invocation keeps in device memory.

struct Candidate {
  uint64_t key;
  int64_t index;
};
POINTER(CandidateAt, Candidate, 8);

struct Heap {
  uint64_t address;
  int64_t size;
};

CandidateAt entry_at(Heap heap, int64_t place) { return CandidateAt(heap.address + 16 * place); }

bool precedes(Candidate a, Candidate b) {
  return a.key != b.key ? a.key < b.key : a.index < b.index;
}

void push(inout Heap heap, Candidate entry) {
  int64_t place = heap.size++;
  while (place > 0) {
    const Candidate parent = entry_at(heap, place - 1 >> 1).value;
    if (!precedes(parent, entry)) break;
    entry_at(heap, place).value = parent;
    place = place - 1 >> 1;
  }
  entry_at(heap, place).value = entry;
}

void replace_top(Heap heap, Candidate entry) {
  int64_t place = 0;
  for (int64_t child = 1; child < heap.size; child = 2 * place + 1) {
    Candidate larger = entry_at(heap, child).value;
    const Candidate sibling = entry_at(heap, min(child + 1, heap.size - 1)).value;
    if (precedes(larger, sibling)) {
      larger = sibling;
      ++child;
    }
    if (!precedes(entry, larger)) break;
    entry_at(heap, place).value = larger;
    place = child;
  }
  entry_at(heap, place).value = entry;
}

/// Keeps the best k.
void offer(inout Heap heap, int64_t k, Candidate entry) {
  if (heap.size < k) {
    push(heap, entry);
  } else if (precedes(entry, entry_at(heap, 0).value)) {
    replace_top(heap, entry);
  }
}

/// Takes out the worst.
Candidate pop(inout Heap heap) {
  const Candidate top = entry_at(heap, 0).value;
  --heap.size;
  replace_top(heap, entry_at(heap, heap.size).value);
  return top;
}
