// A named module, whose name is part of the names in it.
export module shapes.flat;

export namespace shapes {
struct Square {
    int side;
    Square(int);
    int area() const;
};
Square::Square(int side) : side(side) {}
int Square::area() const { return side * side; }
template <typename T> int twice(T shape) { return 2 * shape.area(); }
}
int hidden(shapes::Square square) { return shapes::twice(square); }
