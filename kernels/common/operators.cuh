// What two numbers make. The launcher defines OPERATOR.
#pragma once

enum Operator { NONE, ADD, SUB, MUL, DIV, EQUAL, GATE, LOG_RATIO, DOT, COSINE };

template <class T>
__device__ inline T apply(T left, T right) {
    if (OPERATOR == ADD) return left + right;
    if (OPERATOR == SUB) return left - right;
    if (OPERATOR == MUL) return left * right;
    if (OPERATOR == DIV) return left / right;
    if (OPERATOR == EQUAL) return left == right;
    if (OPERATOR == GATE) return right != 0 ? left : 0;
    if (OPERATOR == LOG_RATIO) return log1p(double(left)) - log1p(double(right));
    return left;
}
